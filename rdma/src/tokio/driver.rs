//! The task that polls a reactor's completion queue, and sleeps when it is empty.

use std::sync::{Arc, Weak};

use tokio::sync::mpsc;

use super::hub::Hub;
use super::readiness::Readiness;
use super::route::End;
use crate::device::Event;
use crate::types::error::{Error, Result};
use crate::types::util::lock;
use crate::verbs::cq::CompletionQueueId;
use crate::work::completion::Cause;

/// How many completions it delivers before other tasks have a turn.
const TURN: usize = 64;

/// It holds the hub only while it works, so the queues go with the reactor's last connection.
pub(super) struct Driver {
    hub: Weak<Hub>,
    completions: Readiness,
    events: Readiness,
    notices: mpsc::UnboundedReceiver<Event>,
}

enum Next {
    Again,
    Sleep { wants_buffer: bool },
}

impl Driver {
    pub fn new(hub: &Arc<Hub>, notices: mpsc::UnboundedReceiver<Event>) -> Result<Self> {
        Ok(Self {
            hub: Arc::downgrade(hub),
            completions: Readiness::of(&lock(&hub.queues).cq)?,
            events: Readiness::of(hub.context().driver.events())?,
            notices,
        })
    }

    pub async fn run(mut self) {
        while self.step().await.is_some() {}
    }

    /// `None` when the hub or the runtime is gone, or the reactor has stopped.
    async fn step(&mut self) -> Option<()> {
        let (next, pool) = {
            let hub = self.hub.upgrade()?;
            for notice in std::iter::from_fn(|| self.notices.try_recv().ok()).take(TURN) {
                heed(&hub, notice);
            }
            (take_turn(&hub)?, hub.pool.clone())
        };
        let Next::Sleep { wants_buffer } = next else {
            tokio::task::yield_now().await;
            return Some(());
        };
        tokio::select! {
            ready = self.completions.changed() => ready.ok()?,
            ready = self.events.changed() => {
                ready.ok()?;
                self.hub.upgrade()?.context().collect_events();
            }
            notice = self.notices.recv() => heed(&*self.hub.upgrade()?, notice?),
            buffer = pool.take_async(), if wants_buffer => {
                if let Some((srq, _)) = &mut lock(&self.hub.upgrade()?.queues).srq {
                    // The next refill reports a refusal.
                    let _ = srq.post_recv(buffer, 0);
                }
            }
        }
        Some(())
    }
}

fn take_turn(hub: &Hub) -> Option<Next> {
    let mut queues = lock(&hub.queues);
    let mut delivered = queues.deliver(TURN);
    if delivered == 0 {
        match queues.cq.arm() {
            // One that came before the arming raises no event.
            Ok(()) => delivered = queues.deliver(TURN),
            Err(Error::DeviceGone { .. }) => queues.stop(End::Failed(Cause::DeviceGone)),
            Err(_) => queues.stop(End::Failed(Cause::Device)),
        }
    }
    let wants_buffer = queues.refill(&hub.pool).unwrap_or_else(|error| {
        queues.stop(End::CannotRefill(error.kind()));
        false
    });
    queues.stopped.is_none().then_some(match delivered {
        0 => Next::Sleep { wants_buffer },
        _ => Next::Again,
    })
}

fn heed(hub: &Hub, notice: Event) {
    let mut queues = lock(&hub.queues);
    let srq = queues.srq.as_ref().map(|(srq, _)| srq.id());
    let cq = CompletionQueueId(hub.cq.0.id);
    match notice {
        Event::QueuePairFailed { queue_pair, .. } => queues.look_into(queue_pair),
        Event::CompletionQueueFailed { queue } if queue == cq => {
            queues.stop(End::Failed(Cause::Device));
        }
        Event::SharedQueueFailed { queue } if Some(queue) == srq => {
            queues.stop(End::Failed(Cause::Device));
        }
        // Arming reports a device that is gone.
        _ => {}
    }
}

/// A runtime that shuts down drops its tasks, and nobody must be left waiting on another.
impl Drop for Driver {
    fn drop(&mut self) {
        if let Some(hub) = self.hub.upgrade() {
            lock(&hub.queues).stop(End::RuntimeStopped);
        }
    }
}
