//! Ending a connection from another thread.

use std::sync::{Arc, Weak};

use super::QueuePairId;
use super::core::Core;
use crate::datapath::pair::PairState;
use crate::device::Event;
use crate::lifeline::WeakLifelineSlot;
use crate::types::error::{Error, Result};
use crate::work::completion::Cause;

/// Lets any thread move a queue pair to the error state. It does not keep the queue pair alive.
///
/// ```
/// # use rdma::{*, state::Rts, transport::Rc};
/// fn give_up_after(qp: &QueuePair<Rc, Rts>, limit: std::time::Duration) {
///     let handle = qp.abort_handle();
///     std::thread::spawn(move || {
///         std::thread::sleep(limit);
///         handle.abort()
///     });
/// }
/// ```
#[derive(Clone, Debug)]
pub struct AbortHandle {
    pair: Weak<PairState>,
    id: QueuePairId,
    lifeline: WeakLifelineSlot,
}

impl Core {
    pub fn abort_handle(&self) -> AbortHandle {
        AbortHandle {
            pair: Arc::downgrade(self.pair()),
            id: self.pair().id,
            lifeline: self.lifeline.downgrade(),
        }
    }
}

impl AbortHandle {
    /// Flushes every request that has yet to finish, and every later one, until the queue pair is
    /// reset. That wakes whoever waits for them, and tells a peer that was reached by socket address.
    /// One that is still connecting fails its next transition, and one that is gone is left alone.
    ///
    /// # Errors
    /// The device is gone.
    pub fn abort(&self) -> Result<()> {
        let Some(pair) = self.pair.upgrade() else {
            return Ok(());
        };
        let (queue_pair, cause) = (self.id, Cause::Aborted);
        pair.abort(cause)
            .map_err(|errno| Error::kernel("abort the queue pair", errno))?;
        self.lifeline.hang_up();
        // With nothing outstanding there is no completion to say so.
        pair.context
            .announce_failure(Event::QueuePairFailed { queue_pair, cause });
        Ok(())
    }

    /// The queue pair that it is for.
    pub fn queue_pair(&self) -> QueuePairId {
        self.id
    }
}
