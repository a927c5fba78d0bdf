//! The part of a queue pair that outlives its owner, until its completion queues are done with it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use rdma_providers::completion::Side;
use rdma_providers::driver::InlineReceives;
use rdma_sys::abi::{ModifyQp, QpAttrMask};
use rdma_sys::{Errno, Object};

use super::ledger::Ledger;
use super::prefixes::Prefixes;
use super::shared::SharedSlots;
use crate::device::{Context, QueuePairEvents};
use crate::memory::Attachment;
use crate::types::util::lock;
use crate::verbs::qp::command::move_to;
use crate::verbs::qp::{QueuePairId, Stage};
use crate::work::completion::Cause;

pub(crate) struct Pair {
    pub id: QueuePairId,
    /// What its CQEs carry.
    pub queue: u32,
    pub send: Ledger,
    /// Of depth 0 with a shared receive queue.
    pub recv: Ledger,
    pub shared: Option<Arc<SharedSlots>>,
    /// Present on UD with its own receive queue.
    pub prefixes: Option<Box<Prefixes>>,
    pub inline_receives: Option<Box<dyn InlineReceives>>,
    pub is_ethernet: AtomicBool,
    pub flushes_on_request: bool,
    /// Set while each post must be followed by a request to flush.
    pub flush_after_post: AtomicBool,
    pub attachments: Mutex<Vec<Attachment>>,
    /// Held across every command, so that none reaches a reset or reused handle by mistake.
    pub health: Mutex<Health>,
    pub object: Object,
    pub context: Arc<Context>,
}

#[derive(Default)]
pub(crate) struct Health {
    /// It is past Reset, and not destroyed.
    pub active: bool,
    /// It is known to be in the error state, or SQE.
    pub failed: bool,
    pub first_cause: Option<Cause>,
}

impl Pair {
    #[inline(always)]
    pub fn ledger(&self, side: Side) -> &Ledger {
        match side {
            Side::Send => &self.send,
            Side::Receive => &self.recv,
        }
    }

    pub fn health(&self) -> MutexGuard<'_, Health> {
        lock(&self.health)
    }

    /// Takes the lock's guard as proof that it is held.
    pub fn modify(&self, _held: &Health, command: &ModifyQp) -> Result<(), Errno> {
        self.context.driver.modify_queue_pair(&self.object, command)
    }

    /// Moves it to the error state. In Reset it stays, and the cause blocks the next transition.
    pub fn abort(&self, cause: Cause) -> Result<(), Errno> {
        let mut health = self.health();
        let earlier = health.first_cause;
        health.first_cause.get_or_insert(cause);
        if health.active {
            self.enter_error(&mut health)
                .inspect_err(|_| health.first_cause = earlier)?;
        }
        Ok(())
    }

    fn enter_error(&self, health: &mut Health) -> Result<(), Errno> {
        // The flag first, so that a post that misses it is seen by the command. No fence makes that
        // certain, since one would slow every post; a request that both missed would wait for the
        // next post or a reset.
        let was_set = self
            .flush_after_post
            .swap(self.flushes_on_request, Ordering::SeqCst);
        self.modify(health, &move_to(Stage::Errored))
            .inspect_err(|_| self.flush_after_post.store(was_set, Ordering::SeqCst))?;
        health.failed = true;
        Ok(())
    }

    /// Records that the device has failed it, and starts the flush where the device does not.
    fn note_failure(&self, health: &mut Health, cause: Cause) {
        if cause != Cause::Flushed {
            health.first_cause.get_or_insert(cause);
        }
        if !health.failed && health.active && self.flushes_on_request {
            // No later CQE would prompt another try. If both are refused, a reset recovers the rest.
            let _ = self
                .enter_error(health)
                .or_else(|_| self.enter_error(health));
        } else {
            health.failed = true;
        }
    }

    /// Records an error CQE, and returns the first cause known.
    #[cold]
    pub fn note_error_cqe(&self, side: Side, cause: Cause) -> Cause {
        let unexplained = {
            let health = self.health();
            !health.failed && health.first_cause.is_none()
        };
        if unexplained && cause == Cause::Flushed {
            // A responder's failure has no CQE of its own, only an event.
            self.context.collect_events();
        }
        let mut health = self.health();
        if self.ledger(side).is_stale() {
            return cause;
        }
        self.note_failure(&mut health, cause);
        health.first_cause.unwrap_or(cause)
    }

    pub fn device_state(&self, _held: &Health) -> Result<Stage, Errno> {
        let queried = self
            .context
            .driver
            .query_queue_pair(&self.object, QpAttrMask::STATE)?;
        Ok(Stage::from_code(queried.qp_state))
    }

    /// False if the kernel refuses.
    pub fn destroy(&self) -> bool {
        let mut health = self.health();
        self.object
            .destroy()
            .inspect(|()| health.active = false)
            .is_ok()
    }

    #[inline(always)]
    pub fn after_post(&self) {
        if self.flush_after_post.load(Ordering::Relaxed) {
            self.request_flush();
        }
    }

    #[cold]
    #[inline(never)]
    fn request_flush(&self) {
        let health = self.health();
        if health.active {
            // If this is refused, a reset still recovers the request.
            let _ = self.modify(&health, &move_to(Stage::Errored));
        }
    }

    /// The request is in the ring and cannot be handed back, so the queue pair is flushed.
    #[cold]
    #[inline(never)]
    pub fn doorbell_failed(&self) {
        let _ = self.abort(Cause::Device);
    }
}

impl QueuePairEvents for Pair {
    /// Records an error event, unless it predates a reset.
    fn failed(&self, cause: Cause) {
        let mut health = self.health();
        if health.active
            && self
                .device_state(&health)
                .is_ok_and(|state| state == Stage::Errored)
        {
            self.note_failure(&mut health, cause);
        }
    }

    /// Stops it for good after a fatal device event. True if it will touch no more memory.
    fn stop(&self) -> bool {
        let mut health = self.health();
        health.first_cause.get_or_insert(Cause::DeviceGone);
        health.failed = true;
        if health.active && self.modify(&health, &move_to(Stage::Reset)).is_ok() {
            health.active = false;
        }
        !health.active
    }
}
