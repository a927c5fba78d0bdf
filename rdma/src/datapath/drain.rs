//! Letting a queue pair give back the shared receive that it has begun to fill.
//!
//! Only a flush returns that receive. A reset or a destroy before the flush loses it for as long as
//! the shared queue lives. So the queue pair first enters the error state, and the device then says
//! with `LAST_WQE_REACHED` that it has flushed.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use rdma_sys::wait_readable;

use super::pair::PairState;
use super::queues::Queues;
use crate::types::cause::Cause;
use crate::types::util::{Deadline, lock};

/// How long after entering the error state a queue pair is given up on.
pub(super) const DRAIN_LIMIT: Duration = Duration::from_secs(1);
/// The same, for a device that may never report. It flushes in a kernel task, which is soon run.
pub(super) const UNREPORTED_DRAIN_LIMIT: Duration = Duration::from_millis(20);
/// How long a drop waits before it leaves the rest to a thread: about as long as a card's own
/// commands take, so that it holds up an async runtime no more than the destroy does.
pub(super) const DROP_PATIENCE: Duration = Duration::from_millis(1);
/// Another thread may read the event, and then nothing wakes this one.
const NAP: Duration = Duration::from_millis(1);

impl PairState {
    /// Starts the flush, if it can hold a shared receive, and waits for up to `patience`. False if it
    /// is still draining.
    pub(super) fn drain(&self, patience: Duration) -> bool {
        // If the kernel refuses, the receive comes back when the shared queue is destroyed.
        if self.draining_for().is_none()
            || !self.is_aborted() && self.abort(Cause::Cancelled).is_err()
        {
            return true;
        }
        // A software device that is paused flushes when it is asked for the state.
        let _ = self.device_state(&self.health());
        self.await_drain(patience)
    }

    fn await_drain(&self, patience: Duration) -> bool {
        let deadline = Deadline::after(patience);
        loop {
            self.context.collect_events();
            let Some(left) = self.draining_for() else {
                return true;
            };
            if deadline.has_passed() {
                return false;
            }
            // The deadline bounds the loop, whatever this returns.
            let _ = wait_readable(self.context.driver.events(), Some(left.min(NAP)));
        }
    }
}

/// Destroys a shared receive queue's dropped queue pairs as they finish draining, on a thread that
/// exists only while there are any.
#[derive(Default)]
pub(super) struct Reaper {
    state: Mutex<Waiting>,
    idle: Condvar,
}

#[derive(Default)]
struct Waiting {
    queues: VecDeque<Queues>,
    is_running: bool,
}

impl Reaper {
    pub fn add(self: Arc<Self>, queues: Queues) {
        let mut state = lock(&self.state);
        state.queues.push_back(queues);
        if std::mem::replace(&mut state.is_running, true) {
            return;
        }
        drop(state);
        let (thread, reaper) = (std::thread::Builder::new(), self.clone());
        if thread
            .name("rdma-drain".into())
            .spawn(move || reaper.run())
            .is_err()
        {
            self.run();
        }
    }

    fn run(&self) {
        while let Some(queues) = self.next() {
            queues.pair().await_drain(Duration::MAX);
            // It drops buffers, which can run the user's code. The others still need this thread.
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| queues.destroy()));
        }
        self.idle.notify_all();
    }

    fn next(&self) -> Option<Queues> {
        let mut state = lock(&self.state);
        state.is_running = !state.queues.is_empty();
        state.queues.pop_front()
    }

    pub fn wait(&self) {
        let idle = self
            .idle
            .wait_while(lock(&self.state), |state| state.is_running);
        drop(idle.unwrap_or_else(PoisonError::into_inner));
    }
}
