//! An open file of a node's connection manager.

use super::File;
use crate::network::Network;
use rdma_sys::abi::cm::Header;
use rdma_sys::cm::Channel;
use rdma_sys::{Errno, EventFd};
use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;

struct OpenChannel {
    network: Arc<Network>,
    node: usize,
    name: String,
    readable: Arc<EventFd>,
}

/// `name` is that of the node's device.
pub(crate) fn open(
    network: &Arc<Network>,
    node: usize,
    name: &str,
) -> Result<Box<dyn Channel>, Errno> {
    let readable = Arc::new(EventFd::new()?);
    network.with(|world| {
        if let Some(errno) = world.devices[node].next_failure.take() {
            return Err(errno);
        }
        let file = File {
            node,
            readable: readable.clone(),
            events: Default::default(),
            ids: Vec::new(),
        };
        world.managers.files.insert(descriptor(&readable), file);
        Ok(())
    })?;
    Ok(Box::new(OpenChannel {
        network: network.clone(),
        node,
        name: name.to_owned(),
        readable,
    }))
}

fn descriptor(file: &EventFd) -> u32 {
    file.as_fd().as_raw_fd().cast_unsigned()
}

impl Channel for OpenChannel {
    fn write(&self, header: Header, command: &[u8], pointee: &mut [u8]) -> Result<(), Errno> {
        if self.network.is_inherited() {
            return Err(Errno::EACCES);
        }
        let file = descriptor(&self.readable);
        self.network
            .with(|world| world.cm().run(file, header, command, pointee))
    }

    fn open_another(&self) -> Result<Box<dyn Channel>, Errno> {
        open(&self.network, self.node, &self.name)
    }

    fn device_name(&self, index: u32) -> Result<String, Errno> {
        let is_present = self
            .network
            .with(|world| !world.devices[self.node].unplugged);
        super::require(is_present && index as usize == self.node).map(|()| self.name.clone())
    }
}

impl AsFd for OpenChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.readable.as_fd()
    }
}

impl fmt::Debug for OpenChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Channel").field(&self.name).finish()
    }
}

impl Drop for OpenChannel {
    fn drop(&mut self) {
        if self.network.is_inherited() {
            return;
        }
        let file = descriptor(&self.readable);
        self.network.with(|world| {
            let mut cm = world.cm();
            while let Some(&number) = cm.all.file(file).ids.last() {
                cm.destroy(number);
            }
            cm.all.files.remove(&file);
        });
    }
}
