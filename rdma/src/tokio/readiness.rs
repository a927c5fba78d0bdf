//! Waiting on the runtime for a descriptor.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::task::{Context, Poll};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::types::error::{Error, Result};

#[derive(Debug)]
pub(super) struct Readiness<F: AsRawFd = OwnedFd>(AsyncFd<F>);

impl Readiness {
    /// Registers a copy of the descriptor, since a runtime takes each only once.
    pub fn of(file: impl AsFd) -> Result<Self> {
        Self::new(file.as_fd().try_clone_to_owned().map_err(cannot_wait)?)
    }
}

impl<F: AsRawFd> Readiness<F> {
    #[allow(
        deprecated,
        reason = "it is deprecated for types that do not own their descriptor, and both of ours do"
    )]
    pub fn new(file: F) -> Result<Self> {
        let registered = AsyncFd::with_interest(file, Interest::READABLE);
        registered.map(Self).map_err(cannot_wait)
    }

    /// Whether it may have become readable since the last call. If not, the task is woken when it
    /// does.
    pub fn take_change(&self, context: &mut Context<'_>) -> Result<bool> {
        let Poll::Ready(ready) = self.0.poll_read_ready(context) else {
            return Ok(false);
        };
        ready.map_err(cannot_wait)?.clear_ready();
        Ok(true)
    }

    /// Waits until it may have become readable since the last call returned.
    pub async fn changed(&self) -> Result<()> {
        self.0.readable().await.map_err(cannot_wait)?.clear_ready();
        Ok(())
    }
}

fn cannot_wait(error: io::Error) -> Error {
    Error::system("wait on the tokio runtime", error)
}
