//! A reactor's queues, and where each completion goes.
//!
//! No queue pair is reset or dropped under the hub's lock, because those take it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;

use super::route::{End, Route};
use crate::device::{Context, Event, Observer};
use crate::memory::Pool;
use crate::types::transport::Rc;
use crate::types::util::lock;
use crate::verbs::cq::{CompletionQueue, CompletionQueueHandle};
use crate::verbs::qp::QueuePairId;
use crate::verbs::srq::SharedReceiveQueue;
use crate::work::completion::{Cause, Completion};
use crate::work::request::PostError;

pub(super) struct Hub {
    pub queues: Mutex<Queues>,
    pub cq: CompletionQueueHandle,
    pub pool: Pool,
    /// What the driver is to look into.
    pub notices: mpsc::UnboundedSender<Event>,
}

pub(super) struct Queues {
    pub cq: CompletionQueue,
    /// With the most unread messages that a connection may have from it.
    pub srq: Option<(SharedReceiveQueue<Rc>, usize)>,
    /// Set once the reactor serves no more.
    pub stopped: Option<End>,
    members: HashMap<QueuePairId, Member>,
    /// The receives of queue pairs that are connected but not yet adopted.
    early: HashMap<QueuePairId, Vec<Completion>>,
    context: Arc<Context>,
}

struct Member {
    route: Arc<Route>,
    /// `None` once no more messages are taken.
    inbox: Option<mpsc::UnboundedSender<Completion>>,
}

impl Member {
    fn deliver(&mut self, completion: Completion) {
        if let Err(failure) = completion.outcome() {
            self.route.end(End::Failed(failure.first_cause()));
        }
        if !completion.is_receive() {
            return self.route.reply(completion);
        }
        let Some(inbox) = self.inbox.as_ref().filter(|_| completion.outcome().is_ok()) else {
            return;
        };
        if self.route.admit_message() {
            let _ = inbox.send(completion);
        } else {
            // What was read stays an unbroken prefix of what was sent.
            self.inbox = None;
        }
    }
}

impl Queues {
    pub fn new(cq: CompletionQueue, srq: Option<(SharedReceiveQueue<Rc>, usize)>) -> Self {
        Self {
            context: cq.as_ref().0.context.clone(),
            cq,
            srq,
            stopped: None,
            members: HashMap::new(),
            early: HashMap::new(),
        }
    }

    /// Delivers up to `most` completions, and says how many there were.
    pub fn deliver(&mut self, most: usize) -> usize {
        for delivered in 0..most {
            let Some(completion) = self.cq.poll_one() else {
                return delivered;
            };
            match self.members.get_mut(&completion.queue_pair()) {
                Some(member) => member.deliver(completion),
                None => self.keep_for_adoption(completion),
            }
        }
        most
    }

    /// Delivers every completion that exists now, however fast more arrive.
    pub fn catch_up(&mut self) {
        // As many as its ring holds, and as many again that were cancelled.
        self.deliver(2 * self.cq.capacity());
    }

    fn pair(&self, id: QueuePairId) -> Option<Arc<crate::datapath::pair::PairState>> {
        let pair: Arc<dyn std::any::Any + Send + Sync> = self.context.queue_pairs.get(id.0)?;
        pair.downcast().ok()
    }

    fn keep_for_adoption(&mut self, completion: Completion) {
        let id = completion.queue_pair();
        let is_message = completion.is_receive() && completion.outcome().is_ok();
        let Some(pair) = is_message.then(|| self.pair(id)).flatten() else {
            return;
        };
        let early = self.early.entry(id).or_default();
        match &self.srq {
            // It has one more than its limit, so its adoption will say what happened.
            Some((_, limit)) if pair.draining_for().is_some() && early.len() > *limit => {
                let _ = pair.abort(Cause::Aborted);
            }
            _ => early.push(completion),
        }
    }

    pub fn early_messages(&self, id: QueuePairId) -> usize {
        self.early.get(&id).map_or(0, Vec::len)
    }

    pub fn join(&mut self, route: Arc<Route>) -> mpsc::UnboundedReceiver<Completion> {
        let (id, (inbox, messages)) = (route.abort.queue_pair(), mpsc::unbounded_channel());
        let inbox = Some(inbox);
        let mut member = Member { route, inbox };
        for completion in self.early.remove(&id).unwrap_or_default() {
            member.deliver(completion);
        }
        self.members.insert(id, member);
        self.look_into(id);
        messages
    }

    /// If the connection has failed, delivers its last messages and wakes its readers.
    pub fn look_into(&mut self, id: QueuePairId) {
        let Some(route) = self.members.get(&id).map(|member| member.route.clone()) else {
            return;
        };
        let pair = self.pair(id);
        if let Some(cause) = pair.and_then(|pair| pair.health().first_cause) {
            route.end(End::Failed(cause));
        }
        if route.end.initialized() {
            self.catch_up();
            self.members
                .entry(id)
                .and_modify(|member| member.inbox = None);
        }
    }

    /// Ends every connection, and wakes even those whose completions will never come.
    pub fn stop(&mut self, reason: End) {
        self.stopped.get_or_insert(reason);
        for member in self.members.values() {
            member.route.end(reason);
        }
        self.catch_up();
        for (_, member) in self.members.drain() {
            lock(&member.route.replies).clear();
        }
    }

    /// Fills the shared receive queue, and says whether it still has room.
    pub fn refill(&mut self, pool: &Pool) -> Result<bool, PostError> {
        let Some((srq, _)) = &mut self.srq else {
            return Ok(false);
        };
        let room = srq.depth() - srq.outstanding();
        let receives = std::iter::from_fn(|| Some((pool.take()?, 0))).take(room);
        Ok(room > 0 && srq.post_recv_batch(receives)? < room)
    }
}

impl Hub {
    pub fn context(&self) -> &Arc<Context> {
        &self.cq.0.context
    }
}

impl Observer for Hub {
    fn failed(&self, event: Event) {
        let _ = self.notices.send(event);
    }

    fn closed(&self, id: QueuePairId) {
        let mut queues = lock(&self.queues);
        queues.catch_up();
        if let Some(member) = queues.members.remove(&id) {
            lock(&member.route.replies).clear();
        }
        queues.early.remove(&id);
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        self.context().observers.remove(self.cq.0.id);
    }
}
