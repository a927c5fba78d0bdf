//! Posting any request, out of line.

use rdma_providers::completion::Side;
use rdma_providers::with_ring;
use rdma_providers::work::{Operation, Payload, SendRing, Written};

use super::{Sender, ring_doorbell};
use crate::datapath::ledger::{Slot, Target, Window};
use crate::memory::Buffers;
use crate::work::completion::Kind;
use crate::work::request::local::{List, Local};
use crate::work::request::plan::{Need, Options, Plan};
use crate::work::request::{PostError, PostErrorKind};

/// Where a request stands among those that share its doorbell.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Alone,
    /// In a batch, after this WQE if there is one.
    Batched(Option<Written>),
}

impl Sender {
    /// # Safety
    /// The operation suits the transport, and `place` names the ring's unfinished WQE, if it has one.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn post_in_full<L: Local>(
        &mut self,
        (plan, mut local, place): (Plan<'_>, L, Place),
    ) -> Result<Written, PostError> {
        let ledger = &self.books.pair.send;
        let inline = local.inline().filter(|bytes| !bytes.is_empty());
        let mut list = List::new(self.rules.scope, plan.need.extent(), ledger.scatters);
        if let Need::Sink { length } = plan.need {
            list.stop_after(length);
        }
        let own_batches = u64::from(matches!(place, Place::Batched(_)));
        if let Err(kind) = (self.books.open_batches == own_batches)
            .then_some(())
            .ok_or(PostErrorKind::BatchLeaked)
            .and_then(|()| local.gather(&mut list))
            .and_then(|()| self.rules.check(&plan, inline, &list, ledger))
        {
            return Err(PostError::new(
                kind,
                plan.options.token,
                local.into_buffers(),
            ));
        }
        local.mark(Side::Send, ledger.head());
        let payload = inline.map_or(Payload::Segments(list.segments()), Payload::Inline);
        // SAFETY: the checks passed, and the slot or an attachment keeps the memory.
        Ok(
            unsafe {
                self.post_checked(plan, payload, local.into_buffers(), list.targets(), place)
            },
        )
    }

    /// # Safety
    /// As for [`post_in_full`](Self::post_in_full); also there is room, the request is within every
    /// limit, and its memory is kept until its slot is taken.
    #[inline(never)]
    unsafe fn post_checked(
        &mut self,
        plan: Plan<'_>,
        payload: Payload<'_>,
        mut buffers: Buffers,
        targets: &[Target],
        place: Place,
    ) -> Written {
        let filled = match plan.need {
            Need::Source { .. } => 0,
            Need::Sink { length } => {
                buffers.fill(length);
                length as u32
            }
        };
        let (head, mut window) = (self.pair().send.head(), self.pair().send.window(1));
        self.window = Window::CLOSED;
        let signaled = plan
            .options
            .signaled
            .unwrap_or(matches!(place, Place::Alone))
            || self.books.is_due(head + 1);
        let slot = Slot::new(plan.options.token, buffers, plan.kind, filled);
        // SAFETY: this is the producer, and the caller vouches for the rest.
        with_ring!(AnySendRing, &mut self.ring, |ring| unsafe {
            self.books.pair.send.set_targets(head, targets);
            if let Place::Batched(Some(previous)) = place {
                ring.chain(previous);
            }
            let written = self
                .books
                .emit(ring, &mut window, head, (plan, payload, slot), signaled);
            if let Place::Alone = place {
                ring_doorbell(ring, &self.books.pair, written, true);
            }
            written
        })
    }

    /// Makes every unsignalled request complete.
    pub fn flush(&mut self) {
        // A queue that is full ends in a signalled request, so there is room.
        if self.books.signaled_to != self.pair().send.head()
            && self.books.open_batches == 0
            && self.pair().send.check_room().is_ok()
        {
            let plan = Plan::new(
                Operation::Nothing,
                Kind::Flush,
                Need::Source { room: 0 },
                Options::default(),
            );
            // SAFETY: there is room and no payload. A ring that cannot post this has no unsignalled
            // requests.
            unsafe {
                self.post_checked(
                    plan,
                    Payload::Segments(&[]),
                    Buffers::new(),
                    &[],
                    Place::Alone,
                )
            };
        }
    }
}
