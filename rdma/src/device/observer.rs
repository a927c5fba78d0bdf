//! How whoever polls a completion queue for others learns what no completion says.

use super::{Context, Event};
use crate::verbs::qp::QueuePairId;

/// Registered under its completion queue's id.
pub(crate) trait Observer: Send + Sync {
    /// Something on the device has failed or been aborted. Any of this crate's locks may be held.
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
