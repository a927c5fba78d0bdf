//! Polling's middle way: a connection's message for one buffer, which the short way leaves if it has
//! an immediate, lies in its CQE or came through a shared receive queue.
#![allow(unsafe_code)]

use rdma_providers::completion::{CompletionRing, Entry, Scattered, Side, Success};

use super::consumer::Desk;
use crate::datapath::ledger::Slot;
use crate::work::completion::Kind;

impl Desk {
    /// Stages the next CQE's completion, or else changes nothing.
    ///
    /// # Safety
    /// No run is in progress, and nothing is staged.
    #[inline(always)]
    pub(super) unsafe fn stage_message(
        &mut self,
        ring: &mut (impl CompletionRing + ?Sized),
    ) -> Option<()> {
        let cqe = ring
            .peek()
            .filter(|_| !self.shared.inbox.wants_attention())?;
        // SAFETY: it was just peeked.
        let Entry {
            queue,
            side: Side::Receive,
            counter,
            result: Ok(success),
        } = (unsafe { ring.decode(cqe) })?
        else {
            return None;
        };
        let Success {
            length,
            immediate,
            is_write: false,
            scattered,
            ..
        } = success
        else {
            return None;
        };
        let payload = match scattered {
            None => None,
            Some(Scattered::Cqe { data, capacity }) if length <= capacity => Some(data),
            Some(_) => return None,
        };
        let fits = |slot: &Slot| {
            slot.kind() == Kind::Receive && length <= slot.length() && slot.has_buffers()
        };

        // SAFETY: this is the consumer, the table keeps the pair, and no notice precedes the CQE, so
        // it is for the slot that is taken. The payload is within the CQE and within the buffer, and
        // is copied before the ring advances. Nothing here can panic.
        unsafe {
            let pair = self.table.cached(queue, Side::Receive)?.as_ref();
            let (ledger, tail) = (&pair.recv, pair.recv.tail());
            let (slot, receipt) = match &pair.shared {
                Some(shared) => shared
                    .take_if(counter, fits)
                    .map(|(slot, receipt)| (slot, Some((shared, receipt))))?,
                None if tail != ledger.head() && fits(ledger.peek(tail)) => {
                    (ledger.take(tail), None)
                }
                None => return None,
            };
            let mut completion = slot.complete(pair.id);
            (completion.length, completion.immediate) = (length, immediate);
            if let Some(buffer) = completion.buffers.first_mut() {
                buffer.fill(length as usize);
                if let Some(data) = payload {
                    buffer.copy_from_ring(data);
                }
            }
            // Not an assignment, which would look for something to drop.
            (&raw mut self.staged).write(Some(completion));
            ring.advance();
            match receipt {
                Some((shared, receipt)) => shared.give_back(self.shared.id, receipt),
                None => ledger.retire(tail),
            }
        }
        Some(())
    }
}
