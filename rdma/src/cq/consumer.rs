//! Polling's short way: a successful send, or a plain receive, whose slot is next in its queue.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use rdma_providers::completion::{CompletionRing, Quick, Side};
use rdma_providers::dispatch::AnyCompletionRing;
use rdma_providers::with_ring;

use super::Shared;
use super::table::Table;
use crate::completion::{Completion, Kind};
use crate::queue::pair::Pair;

/// The one consumer of a completion queue's ring and of its queues' ledgers.
pub(super) struct Consumer {
    pub ring: AnyCompletionRing,
    pub table: Table,
    pub shared: Arc<Shared>,
    /// A pair in `table` whose sends before `run_end` are outstanding and known to have succeeded.
    /// The CQE that says so stays in the ring until they are taken.
    pub run: Option<NonNull<Pair>>,
    pub run_end: u64,
    /// How the long way returns its result, so that the short way's stays in registers.
    pub staged: Option<Completion>,
}

// SAFETY: `run` points into `table`, and the rest is `Send` and `Sync`.
unsafe impl Send for Consumer {}
// SAFETY: as above; nothing is changed through `&self`.
unsafe impl Sync for Consumer {}

impl Consumer {
    pub fn new(ring: AnyCompletionRing, shared: Arc<Shared>) -> Self {
        Self {
            ring,
            table: Table::new(),
            shared,
            run: None,
            run_end: 0,
            staged: None,
        }
    }

    #[inline(always)]
    pub fn poll_one(&mut self) -> Option<Completion> {
        if let Some(pair) = self.run {
            // SAFETY: the table keeps the pair, and the run is not empty.
            if let Some(completion) = unsafe { self.next_of_run(pair.as_ref()) } {
                return Some(completion);
            }
        } else {
            with_ring!(AnyCompletionRing, &mut self.ring, |ring| {
                let cqe = ring.peek();
                if !self.shared.inbox.wants_attention() {
                    // SAFETY: it was just peeked, no notice is waiting, and this is the consumer.
                    let taken = unsafe { take_quickly(ring, ring.quick(cqe?), &self.table) };
                    if taken.is_some() {
                        return taken;
                    }
                }
            });
        }
        self.poll_in_full();
        self.staged.take()
    }

    /// `None` if the request was the queue's own.
    ///
    /// # Safety
    /// `pair` is `self.run`.
    #[inline(always)]
    pub unsafe fn next_of_run(&mut self, pair: &Pair) -> Option<Completion> {
        let tail = pair.send.tail();
        if tail + 1 == self.run_end {
            self.run = None;
        }
        // SAFETY: this is the consumer, and a later request's CQE covers this one.
        let slot = unsafe {
            let slot = pair.send.take(tail);
            pair.send.retire(tail);
            slot
        };
        if slot.kind == Kind::Flush {
            // It has no buffers; this spares the caller their drop code.
            std::mem::forget(slot);
            return None;
        }
        Some(slot.complete(pair.id))
    }
}

/// # Safety
/// The caller is the consumer, `quick` is the ring's next CQE, and no notice precedes it.
#[inline(always)]
unsafe fn take_quickly(
    ring: &mut impl CompletionRing,
    quick: Quick,
    table: &Table,
) -> Option<Completion> {
    // SAFETY: the table keeps its pairs. Each slot is outstanding, and is the one that the CQE is
    // for, so the device is done with it. The ring advances before the slot is retired, since the
    // slot stands for the CQE's room.
    unsafe {
        match quick {
            Quick::Sent { queue, counter } => {
                let pair = table.cached(queue, Side::Send)?.as_ref();
                let (ledger, tail) = (&pair.send, pair.send.tail());
                if tail == ledger.head() {
                    return None;
                }
                let slot = ledger.peek(tail);
                if (slot.counter ^ counter) & ledger.counter_mask != 0 || slot.kind == Kind::Flush {
                    return None;
                }
                let slot = ledger.take(tail);
                ring.advance();
                ledger.retire(tail);
                Some(slot.complete(pair.id))
            }
            Quick::Received { queue, length } => {
                let pair = table.cached(queue, Side::Receive)?.as_ref();
                let (ledger, tail) = (&pair.recv, pair.recv.tail());
                if tail == ledger.head() {
                    return None;
                }
                let slot = ledger.peek(tail);
                if slot.kind != Kind::Receive || length > slot.length {
                    return None;
                }
                let mut slot = ledger.take(tail);
                ring.advance();
                ledger.retire(tail);
                (slot.length, slot.kind) = (length, Kind::Receive);
                if let Some(buffer) = slot.buffers.first_mut() {
                    buffer.fill(length as usize);
                }
                Some(slot.complete(pair.id))
            }
            Quick::Other => None,
        }
    }
}
