//! Knowing whether a context's objects may still be destroyed, or have to be.

use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::{EventFile, wait_readable};

/// How long a removal may take, from the first refused command to the last destroyed object.
const REMOVAL_TIME: Duration = Duration::from_secs(2);

/// Tells when a context's device has gone, and when the process has forked.
#[derive(Debug)]
pub struct Sentinel {
    channel: EventFile,
    removal_deadline: OnceLock<Instant>,
    owner_process: u32,
}

impl Sentinel {
    /// `channel` is a completion channel that no queue uses, and is the context's oldest object.
    pub fn new(channel: EventFile) -> Self {
        Self {
            channel,
            removal_deadline: OnceLock::new(),
            owner_process: std::process::id(),
        }
    }

    /// False in a forked child, whose commands would act on the parent's objects.
    pub fn in_owner_process(&self) -> bool {
        std::process::id() == self.owner_process
    }

    /// After a command gave `EIO`: waits until the device has let go of every object, and says
    /// whether it has. All calls together wait for at most two seconds.
    ///
    /// A removal fails commands first and destroys objects afterwards, newest first. The event file
    /// cannot tell when that is over: Linux never closes it, and drivers also send `DEVICE_FATAL`
    /// for a device that is still there. A completion channel does close when its turn comes, and
    /// this one is older than every object and never has an event to hide that.
    pub fn wait_until_gone(&self) -> bool {
        let deadline = self
            .removal_deadline
            .get_or_init(|| Instant::now() + REMOVAL_TIME);
        let left = deadline.saturating_duration_since(Instant::now());
        wait_readable(self.channel.as_fd(), Some(left)) == Ok(true)
    }
}
