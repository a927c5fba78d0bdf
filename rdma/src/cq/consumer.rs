//! Polling's short way: a successful send, or a plain receive, whose slot is next in its queue.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use rdma_providers::completion::{CompletionRing, Quick, Side};
use rdma_providers::dispatch::AnyCompletionRing;
use rdma_providers::{with_card_ring, with_ring};

use super::Shared;
use super::table::Table;
use crate::completion::{Completion, Kind};
use crate::queue::pair::Pair;

/// The one consumer of a completion queue's ring and of its queues' ledgers.
pub(super) struct Consumer {
    pub ring: AnyCompletionRing,
    desk: Desk,
}

/// All of a [`Consumer`] that is the same for every provider.
pub(super) struct Desk {
    pub table: Table,
    pub shared: Arc<Shared>,
    /// A pair in `table` whose sends before `run_end` are outstanding and known to have succeeded.
    pub run: Option<NonNull<Pair>>,
    pub run_end: u64,
    /// How the long way returns its result, so that the short way's stays in registers.
    pub staged: Option<Completion>,
}

// SAFETY: `run` points into `table`, and the rest is `Send` and `Sync`.
unsafe impl Send for Desk {}
// SAFETY: as above; nothing is changed through `&self`.
unsafe impl Sync for Desk {}

impl Consumer {
    pub fn new(ring: AnyCompletionRing, shared: Arc<Shared>) -> Self {
        Self {
            ring,
            desk: Desk {
                table: Table::new(),
                shared,
                run: None,
                run_end: 0,
                staged: None,
            },
        }
    }

    #[inline(always)]
    pub fn poll_one(&mut self) -> Option<Completion> {
        let desk = &mut self.desk;
        if desk.run.is_none() {
            with_card_ring!(AnyCompletionRing, &mut self.ring, |ring| {
                let cqe = ring.peek();
                if !desk.shared.inbox.wants_attention() {
                    // SAFETY: it was just peeked, and no notice is waiting.
                    let taken = unsafe { desk.take_quickly(ring, ring.quick(cqe?)) };
                    if taken.is_some() {
                        return taken;
                    }
                }
            });
        }
        if let Some(completion) = desk.next_of_run() {
            return Some(completion);
        }
        self.poll_in_full();
        self.desk.staged.take()
    }

    #[inline(never)]
    fn poll_in_full(&mut self) {
        with_ring!(AnyCompletionRing, &mut self.ring, |ring| self
            .desk
            .stage_next(ring));
    }
}

impl Desk {
    /// `None` if there is no run, or if the request was the queue's own.
    #[inline(always)]
    pub fn next_of_run(&mut self) -> Option<Completion> {
        // SAFETY: the table keeps the pair.
        let pair = unsafe { self.run?.as_ref() };
        let tail = pair.send.tail();
        // SAFETY: this is the consumer, a run is never empty, and a CQE has covered all of it.
        let slot = unsafe {
            let slot = pair.send.take(tail);
            pair.send.retire(tail);
            slot
        };
        if tail + 1 == self.run_end {
            self.run = None;
        }
        if slot.is_flush() {
            // It has no buffers; this spares the caller their drop code.
            std::mem::forget(slot);
            return None;
        }
        Some(slot.complete(pair.id))
    }

    /// Takes the slot that a CQE is for, or starts the run that it ends.
    ///
    /// # Safety
    /// `quick` is the ring's next CQE, and no notice precedes it.
    #[inline(always)]
    unsafe fn take_quickly(
        &mut self,
        ring: &mut impl CompletionRing,
        quick: Quick,
    ) -> Option<Completion> {
        // SAFETY: this is the consumer, and the table keeps its pairs. Each slot is outstanding, and
        // is the one that the CQE is for, so the device is done with it. The ring advances before
        // the slot is retired, since the slot stands for the CQE's room.
        unsafe {
            match quick {
                Quick::Sent { queue, counter } => {
                    let pair = self.table.cached(queue, Side::Send)?.as_ref();
                    let (ledger, tail) = (&pair.send, pair.send.tail());
                    if tail == ledger.head() {
                        return None;
                    }
                    if !ledger
                        .peek(tail)
                        .is_plainly_for(counter, ledger.counter_mask)
                    {
                        self.start_run(ring, pair, counter);
                        return None;
                    }
                    let slot = ledger.take(tail);
                    ring.advance();
                    ledger.retire(tail);
                    Some(slot.complete(pair.id))
                }
                Quick::Received { queue, length } => {
                    let pair = self.table.cached(queue, Side::Receive)?.as_ref();
                    let (ledger, tail) = (&pair.recv, pair.recv.tail());
                    if tail == ledger.head() {
                        return None;
                    }
                    let slot = ledger.peek(tail);
                    if slot.kind() != Kind::Receive || length > slot.length() {
                        return None;
                    }
                    let mut completion = ledger.take(tail).complete(pair.id);
                    ring.advance();
                    ledger.retire(tail);
                    completion.length = length;
                    if let Some(buffer) = completion.buffers.first_mut() {
                        buffer.fill(length as usize);
                    }
                    Some(completion)
                }
                Quick::Other => None,
            }
        }
    }

    /// # Safety
    /// As for [`take_quickly`](Self::take_quickly), with a successful send's CQE for `pair`.
    #[inline(never)]
    unsafe fn start_run(&mut self, ring: &mut impl CompletionRing, pair: &Pair, counter: u16) {
        // SAFETY: this is the consumer.
        if let Some(last) = unsafe { pair.send.find(pair.send.limit(), counter) } {
            (self.run, self.run_end) = (Some(NonNull::from(pair)), last + 1);
            ring.advance();
        }
    }
}
