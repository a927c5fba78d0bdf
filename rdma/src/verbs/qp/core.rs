//! A queue pair without its types: its queues, its attachments and its end.

use std::sync::Arc;
use std::{fmt, mem};

use rdma_providers::completion::Side;
use rdma_providers::driver::Transport as Kind;

use super::Stage;
use super::moves::Link;
use crate::datapath::inbox::Ticket;
use crate::datapath::pair::Pair;
use crate::datapath::receiver::Receiver;
use crate::datapath::send::Sender;
use crate::lifeline::LifelineSlot;
use crate::memory::domain::ProtectionDomain;
use crate::memory::{Attachable, Attached, Attachment};
use crate::types::error::{Error, Refused, Result};
use crate::types::transport::{Transport, name_of};
use crate::types::util::lock;
use crate::verbs::cq;
use crate::work::completion::Cause;
use crate::work::request::{PostError, Sink, post_each};

pub(crate) struct Core {
    pub sender: Sender,
    pub receiver: Receiver,
    /// The last state asked for.
    pub stage: Stage,
    /// From Init until the next reset.
    pub link: Option<Link>,
    /// From a connection by socket address until it ends.
    pub lifeline: LifelineSlot,
    pub transport: Kind,
    pub number: u32,
    pub q_key: u32,
    pub read_depth: u8,
    pub domain: ProtectionDomain,
    /// The send side's, then the receive side's.
    pub memberships: [Membership; 2],
}

/// One queue's place on its completion queue.
pub(crate) struct Membership {
    pub queue: Arc<cq::Shared>,
    pub opened: Ticket,
}

impl Core {
    #[inline(always)]
    pub fn pair(&self) -> &Arc<Pair> {
        self.sender.pair()
    }

    pub fn sides(&self) -> impl Iterator<Item = (Side, &Membership)> {
        [Side::Send, Side::Receive]
            .into_iter()
            .zip(&self.memberships)
    }

    #[inline(always)]
    pub fn post_recv<T: Transport, P: Sink>(
        &mut self,
        into: P,
        token: u64,
    ) -> Result<(), PostError> {
        self.receiver.post(into, token, T::IS_DATAGRAM, true)
    }

    #[inline(always)]
    pub fn post_recv_batch<T: Transport, P: Sink>(
        &mut self,
        receives: impl IntoIterator<Item = (P, u64)>,
    ) -> Result<usize, PostError> {
        let post = |receiver: &mut Receiver, (into, token)| {
            receiver.post(into, token, T::IS_DATAGRAM, false)
        };
        post_each(&mut self.receiver, receives, post, Receiver::ring)
    }

    pub fn attach<M: Attachable>(&mut self, region: &M) -> Result<Attached<M>> {
        let (whole, keeper) = region.attach_in(self.domain.id()).ok_or_else(|| {
            let reason = "it is not registered in the queue pair's protection domain (add the domain with `also_in`)";
            Error::invalid("attach the region", reason)
        })?;
        let (pair, uses) = (self.pair(), Arc::default());
        pair.send.prepare_for_ranges();
        pair.recv.prepare_for_ranges();
        // Sweeping only when the list must grow keeps many attachments linear.
        let is_full = |list: &Vec<Attachment>| list.len() == list.capacity();
        if is_full(&lock(&pair.attachments)) {
            self.release_attachments(Attachment::is_abandoned);
        }
        lock(&pair.attachments).push(Attachment {
            uses: Arc::clone(&uses),
            _region: keeper,
        });
        Ok(Attached::new(pair.id.0, whole, uses))
    }

    pub fn detach<M: Attachable>(
        &mut self,
        attached: Attached<M>,
    ) -> Result<(), Refused<Attached<M>>> {
        let operation = "detach the region";
        if attached.queue_pair() != self.pair().id.0 {
            return Err(Refused::new(
                Error::invalid(operation, "it is attached to another queue pair"),
                attached,
            ));
        }
        if !attached
            .uses()
            .are_within([self.pair().send.tail(), self.pair().recv.tail()])
        {
            let reason = "a request that names it is outstanding (poll its completion; `flush` makes an unsignalled one complete)";
            return Err(Refused::new(Error::InUse { operation, reason }, attached));
        }
        drop(attached);
        self.release_attachments(Attachment::is_abandoned);
        Ok(())
    }

    /// Lets go of the chosen regions, except those that an outstanding request names.
    fn release_attachments(&self, chosen: impl Fn(&Attachment) -> bool) {
        let pair = self.pair();
        let is_done = |attachment: &mut Attachment| {
            chosen(attachment)
                && attachment
                    .uses
                    .are_within([pair.send.tail(), pair.recv.tail()])
        };
        // Collected, so that their drops run after the unlock.
        let released: Vec<_> = lock(&pair.attachments).extract_if(.., is_done).collect();
        drop(released);
    }

    /// A receive that it has begun to fill returns to a shared queue's user only by being flushed.
    pub fn release_shared_receive(&self) {
        if self.pair().shared.is_some() && matches!(self.stage, Stage::Rtr | Stage::Rts) {
            // If this is refused, the receive comes back when the shared queue is destroyed.
            let _ = self.pair().abort(Cause::Cancelled);
        }
    }

    /// Call after a reset or a destroy.
    pub fn announce_closed(&self) {
        let [send, recv] = self.memberships.each_ref().map(|side| side.queue.id);
        let queues = [Some(send), (recv != send).then_some(recv)];
        let observers = &self.domain.context().observers;
        for observer in queues.into_iter().filter_map(|id| observers.get(id?)) {
            observer.closed(self.pair().id);
        }
    }

    pub fn describe(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(name)
            .field("transport", &format_args!("{}", name_of(self.transport)))
            .field("stage", &self.stage)
            .field("id", &self.pair().id.0)
            .field("number", &self.number)
            .finish()
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        let (pair, context) = (self.pair(), self.domain.context());
        // A forked child must not stop the parent's queue pair, nor wait for its locks.
        if !context.driver.in_owner_process() {
            return mem::forget(pair.clone());
        }
        self.release_shared_receive();
        let is_destroyed = context.tear_down(|| {
            let is_destroyed = pair.destroy();
            for (side, membership) in self.sides().filter(|_| is_destroyed) {
                membership
                    .queue
                    .inbox
                    .destroyed(pair, side, membership.opened);
            }
            is_destroyed
        });
        if is_destroyed {
            context.queue_pairs.remove(pair.id.0);
            self.release_attachments(|_| true);
        } else {
            // The device may still use its memory, which now returns by flush CQEs or never.
            let _ = pair.abort(Cause::Cancelled);
            mem::forget(pair.clone());
        }
        self.announce_closed();
    }
}
