//! The other end of an established connection.

use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use super::wire::Wire;
use crate::types::error::{Error, Result};

/// Who is at the other end of a connection, and whether they still are. Dropping it does nothing to
/// the connection. See the [module](super)'s example.
#[derive(Clone, Debug)]
pub struct Peer {
    stream: Arc<TcpStream>,
    address: SocketAddr,
    data: Vec<u8>,
}

impl Peer {
    pub(super) fn new(wire: &Wire, data: Vec<u8>) -> Self {
        Self {
            stream: wire.stream.clone(),
            address: wire.peer,
            data,
        }
    }

    /// Its end of the TCP stream.
    pub fn addr(&self) -> SocketAddr {
        self.address
    }

    /// What it gave to its `establish`.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// Sleeps until its queue pair, its process or its machine has gone, or for `timeout`, and says
    /// whether it has. `Duration::ZERO` only looks, and `Duration::MAX` is for ever.
    ///
    /// Its last messages may still be in the completion queue, so poll that once more.
    ///
    /// # Errors
    /// The kernel is out of memory.
    pub fn wait_until_gone(&self, timeout: Duration) -> Result<bool> {
        rdma_sys::wait_readable(self.as_fd(), Some(timeout))
            .map_err(|errno| Error::system("watch the peer", errno))
    }
}

/// The TCP stream, which is readable once the peer has gone. Write nothing to it.
impl AsFd for Peer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

impl AsRawFd for Peer {
    fn as_raw_fd(&self) -> RawFd {
        self.stream.as_raw_fd()
    }
}
