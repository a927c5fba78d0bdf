//! How the layers above hear of a device's events, without taking them from the user.

use super::{Context, Event};
use crate::types::cause::Cause;
use crate::types::ids::QueuePairId;

/// What a queue pair does about the events that concern it.
pub(crate) trait QueuePairEvents: std::any::Any + Send + Sync {
    /// The device has moved it to the error state.
    fn failed(&self, cause: Cause);

    /// It will complete no more receives of its shared queue.
    fn last_wqe_reached(&self);

    /// Stops it for good after a fatal device event, and says whether the kernel did.
    fn stop(&self) -> bool;
}

/// What a completion queue does about the events that concern it.
pub(crate) trait CompletionQueueEvents: Send + Sync {
    /// No more CQEs will come.
    fn device_gone(&self);
}

/// Registered under its completion queue's id.
pub(crate) trait Observer: Send + Sync {
    /// Something on the device has failed, been aborted, or taken its last shared receive. No lock of
    /// the data path is held, but the caller may be polling, or resetting or dropping a queue pair.
    fn failed(&self, event: Event);

    /// One of its queue pairs has been reset or destroyed. None of this crate's locks is held.
    fn closed(&self, queue_pair: QueuePairId);
}

impl Context {
    pub fn announce_failure(&self, event: Event) {
        for observer in self.observers.all() {
            observer.failed(event);
        }
    }
}
