//! Making a reactor, and giving it queue pairs.

use std::fmt;
use std::sync::{Arc, Mutex};

use tokio::runtime::Handle;
use tokio::sync::{Semaphore, SetOnce, mpsc};

use super::connection::{Connection, Shared};
use super::driver::Driver;
use super::hub::{Hub, Queues};
use super::readiness::Readiness;
use super::route::{Allowance, Route};
use super::watcher;
use crate::device::Observer;
use crate::memory::Pool;
use crate::types::error::{Error, Refused, Result, check_range};
use crate::types::state::{CanSend, Receives};
use crate::types::transport::{Connected, Rc};
use crate::types::util::lock;
use crate::verbs::cq::{CompletionQueue, CompletionQueueHandle};
use crate::verbs::qp::{AnyQueuePair, QueuePair};
use crate::verbs::srq::SharedReceiveQueue;

const ADOPT: &str = "give the queue pair to the reactor";

/// A task that serves one completion queue for any number of [`Connection`]s, and keeps their
/// receives posted. See the [module](super)'s example.
///
/// It stands for its completion queue when creating queue pairs. Clones are the same reactor, which
/// runs until they and its connections are dropped. To spread the work over cores, make several.
#[derive(Clone)]
pub struct Reactor {
    hub: Arc<Hub>,
    runtime: Handle,
}

impl Reactor {
    /// Starts a reactor on the current runtime. Messages arrive in `pool`'s buffers, so none may be
    /// longer than those.
    ///
    /// Each connection keeps as many buffers as its receive queue is deep. Make the pool that
    /// large, plus the messages that the program holds at once, and send from another. While it is
    /// empty, new connections are refused, and receives that are used up are not replaced.
    ///
    /// # Errors
    /// There is no current runtime, or the process is out of descriptors.
    pub fn new(cq: CompletionQueue, pool: &Pool) -> Result<Self> {
        Self::start(Queues::new(cq, None), pool)
    }

    /// As [`new`](Self::new), but it also keeps `srq` filled, for queue pairs that were made with its
    /// [handle](SharedReceiveQueue::handle). All of them must be this reactor's.
    ///
    /// RDMA cannot hold back one sender to a shared queue. So that none takes every buffer, a
    /// connection ends when it has more than `max_unread` messages that [`Connection::recv`] has yet
    /// to return. Make that the most that your protocol lets a peer send unanswered.
    ///
    /// # Errors
    /// Also if `max_unread` is 0, or the pool is not registered in the queue's domain.
    pub fn with_shared_queue(
        cq: CompletionQueue,
        pool: &Pool,
        srq: SharedReceiveQueue<Rc>,
        max_unread: usize,
    ) -> Result<Self> {
        check_range("a limit on unread messages", max_unread as u64, 1, u64::MAX)?;
        Self::start(Queues::new(cq, Some((srq, max_unread))), pool)
    }

    fn start(mut queues: Queues, pool: &Pool) -> Result<Self> {
        let runtime = Handle::try_current()
            .map_err(|error| Error::invalid("start a reactor", error.to_string()))?;
        queues.refill(pool)?;
        let (notices, to_heed) = mpsc::unbounded_channel();
        let hub = Arc::new(Hub {
            cq: queues.cq.handle(),
            queues: Mutex::new(queues),
            pool: pool.clone(),
            notices,
        });
        let observer: Arc<dyn Observer> = hub.clone();
        hub.context().observers.insert(hub.cq.0.id, &observer);
        runtime.spawn(Driver::new(&hub, to_heed)?.run());
        Ok(Self { hub, runtime })
    }

    /// Takes a queue pair that is already connected, by [`net`](crate::net), rdma_cm or hand. The
    /// messages that have arrived so far are its first, so post some receives before connecting.
    ///
    /// Only `net` gives it a way to see its peer go. For the others, [abort](Connection::abort) it
    /// when you learn of that, or use [`keep_alive`](Connection::keep_alive).
    ///
    /// # Errors
    /// It completes on another queue or draws on another shared one, requests are outstanding on its
    /// send queue, or the pool is empty or not registered in its domain. The error holds the queue
    /// pair.
    pub fn adopt<T: Connected, S: CanSend, R: Receives>(
        &self,
        qp: QueuePair<T, S, R>,
    ) -> Result<Connection<T>, Refused<QueuePair<T, S, R>>> {
        self.connection(qp.into()).map_err(|refused| {
            let (error, qp) = refused.into_parts();
            Refused::new(error, qp.into_typed().expect("its state has not changed"))
        })
    }

    /// Checks that it can be this reactor's, and fills its own receive queue.
    pub(super) fn prepare<T: Connected, R: Receives>(
        &self,
        qp: &mut AnyQueuePair<T, R>,
    ) -> Result<()> {
        let mut sides = qp.core.queues.completion_queues.iter();
        if !sides.all(|queue| Arc::ptr_eq(queue, &self.hub.cq.0)) {
            let reason = "it completes on another queue (give the reactor to both `send` and `recv` when creating it)";
            return Err(Error::invalid(ADOPT, reason));
        }
        let mut queues = lock(&self.hub.queues);
        if let Some(end) = queues.stopped {
            return Err(end.error(ADOPT));
        }
        queues.catch_up();
        if let Some(slots) = &qp.core.queues.shared {
            let is_ours = queues
                .srq
                .as_ref()
                .is_some_and(|(srq, _)| srq.id().0 == slots.id);
            let reason =
                "its shared receive queue is not the reactor's (see `Reactor::with_shared_queue`)";
            return is_ours
                .then_some(())
                .ok_or_else(|| Error::invalid(ADOPT, reason));
        }
        let unread = queues.early_messages(qp.id());
        let held = unread + qp.core.queues.receiver.outstanding();
        let room = qp.recv_room().saturating_sub(unread);
        drop(queues);
        let receives = std::iter::from_fn(|| Some((self.hub.pool.take()?, 0)));
        if held + qp.core.post_recv_batch::<T, _>(receives.take(room))? == 0 {
            // Idle connections never give theirs back, so its first message would end it.
            let reason = "the reactor's pool is empty (give it as many buffers as all receive queues are deep, plus the messages held at once)";
            return Err(Error::InUse {
                operation: ADOPT,
                reason,
            });
        }
        Ok(())
    }

    /// `qp` is in RTS.
    pub(super) fn connection<T: Connected, R: Receives>(
        &self,
        mut qp: AnyQueuePair<T, R>,
    ) -> Result<Connection<T>, Refused<AnyQueuePair<T, R>>> {
        let _on_its_runtime = self.runtime.enter();
        if let Err(error) = self.prepare(&mut qp) {
            return Err(Refused::new(error, qp));
        }

        let mut queues = lock(&self.hub.queues);
        if let Some(end) = queues.stopped {
            return Err(Refused::new(end.error(ADOPT), qp));
        }
        if qp.core.queues.sender.outstanding() > 0 {
            let (operation, reason) = (ADOPT, "its send queue is in use (adopt it before sending)");
            return Err(Refused::new(Error::InUse { operation, reason }, qp));
        }
        let allowance = match (&queues.srq, &qp.core.queues.shared) {
            (Some((_, limit)), Some(_)) => Allowance::Shared {
                unread: 0.into(),
                limit: *limit,
            },
            _ => {
                let unread = queues.early_messages(qp.id());
                Allowance::Own(Semaphore::new(qp.recv_room().saturating_sub(unread)))
            }
        };
        let lifeline = qp.core.lifeline.take();
        let stream = match lifeline.as_ref().map(Readiness::of).transpose() {
            Ok(stream) => stream,
            Err(error) => return Err(Refused::new(error, qp)),
        };
        let depth = qp.send_room();
        let route = Arc::new(Route {
            room: Semaphore::new(depth),
            replies: Mutex::default(),
            allowance,
            end: SetOnce::new(),
            lifeline: Mutex::new(lifeline),
            abort: qp.abort_handle(),
            notices: self.hub.notices.clone(),
        });
        let messages = queues.join(route.clone());
        drop(queues);

        let shared = Arc::new(Shared {
            qp: Mutex::new(qp.into_connection()),
            hub: self.hub.clone(),
        });
        let watcher = tokio::spawn(watcher::watch(&shared, route.clone(), stream, depth));
        Ok(Connection::new(shared, route, messages, watcher))
    }
}

impl AsRef<CompletionQueueHandle> for Reactor {
    fn as_ref(&self) -> &CompletionQueueHandle {
        &self.hub.cq
    }
}

impl fmt::Debug for Reactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reactor")
            .field("cq", &self.hub.cq)
            .field("pool", &self.hub.pool)
            .finish_non_exhaustive()
    }
}
