//! A listener's descriptor, which stays quiet while the listener cannot take another client.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rdma_sys::{Errno, Waker};

/// How long to wait before trying again what failed for lack of descriptors or memory.
pub(crate) const RETRY_DELAY: Duration = Duration::from_millis(50);

/// Whether a failure is for lack of something that will be free again.
pub(super) fn is_shortage(errno: Errno) -> bool {
    matches!(
        errno,
        Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM | Errno::ENOBUFS | Errno::ENOSPC
    )
}

#[derive(Debug)]
pub(super) struct Throttle {
    pub ready: Waker,
    /// Set while the listening file is not watched.
    pub retry_at: Option<Instant>,
}

impl Throttle {
    pub fn new(listening: BorrowedFd<'_>) -> Result<Self, Errno> {
        Ok(Self {
            ready: Waker::new(listening)?,
            retry_at: None,
        })
    }

    /// Says whether it was running until now.
    pub fn pause(&mut self, listening: impl AsFd, until: Instant) -> bool {
        self.ready.unwatch(listening.as_fd());
        self.retry_at.replace(until).is_none()
    }

    pub fn resume(&mut self, listening: impl AsFd, now: Instant) {
        if self.retry_at.is_some() {
            let watched = self.ready.watch(listening.as_fd());
            self.retry_at = watched.is_err().then(|| now + RETRY_DELAY);
        }
    }
}
