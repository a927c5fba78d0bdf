//! The other end of an established connection.

use std::fmt;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rdma_sys::Waker;
use rdma_sys::cm::{Event, Id};

use super::trouble::refused;
use crate::types::error::{Error, Result};
use crate::types::util::Deadline;

const WATCH: &str = "watch the peer";

/// Who is at the other end of a connection, and whether they still are. Dropping it does nothing to
/// the connection, and frees two descriptors. See the [module](super)'s example.
#[derive(Clone)]
pub struct Peer {
    watch: Arc<Watch>,
    address: SocketAddr,
    pub(super) data: Vec<u8>,
}

struct Watch {
    id: Arc<Id>,
    end: OnceLock<End>,
    /// The kernel gives an event once. This stays readable, for every clone and every later call.
    ready: Waker,
}

enum End {
    PeerGone,
    DeviceGone,
}

impl Peer {
    pub(super) fn new(id: Arc<Id>, address: SocketAddr) -> Result<Self> {
        let ready = Waker::new(id.as_fd()).map_err(|errno| Error::system(WATCH, errno))?;
        let end = OnceLock::new();
        Ok(Self {
            watch: Arc::new(Watch { id, end, ready }),
            address,
            data: Vec::new(),
        })
    }

    pub(super) fn mark_gone(&self) {
        self.watch.finish(End::PeerGone);
    }

    /// Its address.
    pub fn addr(&self) -> SocketAddr {
        self.address
    }

    /// What it gave to its `establish`, padded with zeros to the most that it could have given. If
    /// the length matters, put it in the data.
    #[doc(alias = "private_data")]
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// Sleeps until it has disconnected or its process has ended, or for `timeout`, and says whether
    /// it has. `Duration::ZERO` only looks, and `Duration::MAX` is for ever.
    ///
    /// Then drop the queue pair, reset it or move it to the error state: that answers the peer,
    /// which may be waiting. To wake a thread that waits for completions, first
    /// [abort](crate::AbortHandle::abort) it.
    ///
    /// # Errors
    /// The local device [was removed](Error::DeviceGone). Drop what was made on it, since the
    /// removal of some devices waits for that.
    #[doc(
        alias = "RDMA_CM_EVENT_DISCONNECTED",
        alias = "RDMA_CM_EVENT_DEVICE_REMOVAL"
    )]
    pub fn wait_until_gone(&self, timeout: Duration) -> Result<bool> {
        let (watch, deadline) = (&self.watch, Deadline::after(timeout));
        let failed = |errno| refused(WATCH, errno);
        loop {
            match watch.end.get() {
                Some(End::PeerGone) => return Ok(true),
                Some(End::DeviceGone) => return Err(Error::DeviceGone { operation: WATCH }),
                None => {}
            }
            match watch.id.event().map_err(failed)? {
                Some(Event::Disconnected | Event::Rejected { .. }) => watch.finish(End::PeerGone),
                Some(Event::DeviceRemoved) => watch.finish(End::DeviceGone),
                // Such as a flushed neighbour entry or a bond's failover, which a connection survives.
                Some(_) => {}
                None if deadline.has_passed() => return Ok(false),
                None => {
                    rdma_sys::wait_readable(self.as_fd(), deadline.left()).map_err(failed)?;
                }
            }
        }
    }
}

impl Watch {
    fn finish(&self, end: End) {
        self.end.get_or_init(|| end);
        self.ready.wake();
    }
}

/// Readable once the peer or the device has gone. It can also be so before, so confirm with
/// [`wait_until_gone`](Peer::wait_until_gone) and a timeout of zero.
impl AsFd for Peer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.watch.ready.as_fd()
    }
}

impl AsRawFd for Peer {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Peer").field(&self.address).finish()
    }
}
