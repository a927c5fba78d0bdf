//! What an end can set up before it has a peer.

use anyhow::{Result, ensure};
use rdma::{
    CompletionQueue, Device, LocalAddress, Pool, Port, ProtectionDomain, RecvCaps, SendCaps,
};
use std::net::IpAddr;

use super::{Options, Shape};
use crate::device::local_address;

/// The C tools post one buffer many times over. Here a posted buffer belongs to its queue, so each
/// receive has its own. An end takes a quarter of the locked-memory limit, which leaves room for a
/// second end and for the queues.
fn memory_budget(device: &Device) -> usize {
    const LINUX_DEFAULT: u64 = 8 << 20;
    let limit = device.locked_memory_limit().unwrap_or(LINUX_DEFAULT);
    limit.min(LINUX_DEFAULT) as usize / 4
}

pub struct Resources {
    pub pd: ProtectionDomain,
    /// Both sends and receives complete here.
    pub cq: CompletionQueue,
    pub(super) pool: Pool,
    pub(super) options: Options,
    pub(super) shape: Shape,
    port: Port,
}

impl Resources {
    pub(super) fn new(port: &Port, options: &Options, shape: Shape) -> Result<Self> {
        let (size, attributes) = (options.size, port.attributes()?);
        let (limit, bytes) = match shape.mtu {
            Some(_) => ("longest message", attributes.max_message()),
            None => (
                "MTU, which a datagram must fit",
                attributes.active_mtu().bytes(),
            ),
        };
        ensure!(
            size <= bytes as usize,
            "{size} bytes is above the port's {limit} (use -s {bytes} or less)"
        );

        // Each queue pair wants one buffer to send from while another receives.
        let capacity = size.max(1);
        let buffers = options.rx_depth.max(2 * shape.queue_pairs);
        let buffers = buffers
            .min(memory_budget(port.device()) / capacity.next_multiple_of(64))
            .max(2);
        let pd = port.device().protection_domain()?;
        let resources = Self {
            pool: pd.pool(buffers, capacity)?,
            cq: port
                .device()
                .completion_queue(buffers + shape.queue_pairs)?,
            pd,
            options: options.clone(),
            shape,
            port: port.clone(),
        };
        // The address is chosen later, but a wrong -g, -m or -l should be refused now.
        resources.local_address(None)?;
        Ok(resources)
    }

    /// A queue pair has one message in flight.
    pub fn send_caps(&self) -> SendCaps {
        SendCaps::builder().depth(1).build()
    }

    /// There is room to post every buffer.
    pub fn recv_caps(&self) -> RecvCaps {
        RecvCaps::builder().depth(self.pool.count()).build()
    }

    pub(super) fn local_address(&self, peer: Option<IpAddr>) -> Result<LocalAddress> {
        let local = local_address(&self.port, self.options.gid_idx, peer)?;
        let mtu = self.shape.mtu.unwrap_or(local.mtu());
        Ok(local.with_mtu(mtu)?.with_service_level(self.options.sl)?)
    }
}
