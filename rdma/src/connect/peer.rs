//! The other end of an established connection.

use std::fmt;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use crate::lifeline::{Liveness, Watch};
use crate::types::error::{Error, Result};
use crate::types::util::Deadline;

/// Who is at the other end of a connection, and whether they still are. See the examples of
/// [`net`](crate::net) and [`cm`](crate::cm).
///
/// Dropping it does nothing to the connection. Over rdma_cm, that frees two descriptors.
#[derive(Clone)]
pub struct Peer {
    watch: Watch,
    data: Vec<u8>,
}

impl Peer {
    pub(super) fn new(watch: Watch, data: Vec<u8>) -> Self {
        Self { watch, data }
    }

    /// Its socket address.
    pub fn addr(&self) -> SocketAddr {
        self.watch.peer_addr()
    }

    /// What it gave to its `establish`. Over rdma_cm it is padded with zeros to the most that the
    /// message carries, so if the length matters, put it in the data.
    #[doc(alias = "private_data")]
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// Sleeps until its queue pair or its process has gone, or for `timeout`, and says whether it
    /// has. `Duration::ZERO` only looks, and `Duration::MAX` is for ever. Over TCP, a machine that
    /// has not answered for 25 seconds has gone too.
    ///
    /// Its last messages may still be in the completion queue, so poll that once more. Over rdma_cm,
    /// this call or the queue pair's end answers the peer, which may be waiting for that. To wake a thread that waits for completions, [abort](crate::AbortHandle::abort) it.
    ///
    /// # Errors
    /// Over rdma_cm, the local device [was removed](Error::DeviceGone). Drop what was made on it,
    /// since the removal of some devices waits for that.
    #[doc(
        alias = "RDMA_CM_EVENT_DISCONNECTED",
        alias = "RDMA_CM_EVENT_DEVICE_REMOVAL"
    )]
    pub fn wait_until_gone(&self, timeout: Duration) -> Result<bool> {
        let operation = "watch the peer";
        let deadline = Deadline::after(timeout);
        loop {
            match self.watch.check() {
                Liveness::PeerGone { .. } => return Ok(true),
                Liveness::DeviceGone => return Err(Error::DeviceGone { operation }),
                Liveness::Here if deadline.has_passed() => return Ok(false),
                Liveness::Here => rdma_sys::wait_readable(self.as_fd(), deadline.left())
                    .map_err(|errno| Error::system(operation, errno))?,
            };
        }
    }
}

/// Readable once the peer or the device has gone. It can also be so before, so confirm with
/// [`wait_until_gone`](Peer::wait_until_gone) and a timeout of zero. Do not read or write it.
impl AsFd for Peer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.watch.as_fd()
    }
}

impl AsRawFd for Peer {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Peer").field(&self.addr()).finish()
    }
}
