//! Polling's short way: a successful send, or a plain receive, whose slot is next in its queue.
#![allow(unsafe_code)]

use std::ops::ControlFlow;
use std::ptr::NonNull;
use std::sync::Arc;

use rdma_providers::completion::{CompletionRing, Quick, Side};
use rdma_providers::dispatch::AnyCompletionRing;
use rdma_providers::{with_card_ring, with_ring};

use super::Shared;
use super::table::{Cache, Table};
use crate::datapath::pair::Pair;
use crate::work::completion::{Completion, Kind};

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
            desk: Desk::new(shared),
        }
    }

    #[inline(always)]
    pub fn poll_one(&mut self) -> Option<Completion> {
        let desk = &mut self.desk;
        if desk.run.is_none() {
            with_card_ring!(AnyCompletionRing, &mut self.ring, |ring| {
                if let ControlFlow::Break(polled) = desk.short_way(ring) {
                    return polled;
                }
            });
        }
        if let Some(completion) = desk.next_of_run() {
            return Some(completion);
        }
        self.poll_in_full();
        self.desk.staged.take()
    }

    /// As up to `left` calls of [`poll_one`](Self::poll_one), but it chooses the provider and finds a
    /// run once for many completions.
    #[inline(always)]
    pub fn fold<A>(
        &mut self,
        mut left: usize,
        mut total: A,
        mut add: impl FnMut(A, Completion) -> A,
    ) -> A {
        while left > 0 {
            let desk = &mut self.desk;
            if desk.run.is_none() {
                let (inbox, cache) = (NonNull::from(&desk.shared.inbox), desk.table.cache());

                with_card_ring!(AnyCompletionRing, &mut self.ring, |ring| loop {
                    let cqe = ring.peek();
                    // SAFETY: the desk keeps the inbox.
                    if unsafe { inbox.as_ref() }.wants_attention() {
                        break;
                    }
                    let Some(cqe) = cqe else { return total };
                    // SAFETY: it was just peeked, no notice is waiting, and only the long way changes
                    // the table.
                    let Some(taken) = (unsafe { desk.take_quickly(ring, cache, ring.quick(cqe)) })
                    else {
                        break;
                    };
                    total = add(total, taken);
                    left -= 1;
                    if left == 0 {
                        return total;
                    }
                });
            }
            if desk.run.is_some() {
                (left, total) = desk.fold_run(left, total, &mut add);
            } else {
                self.poll_in_full();
                let Some(completion) = self.desk.staged.take() else {
                    break;
                };
                total = add(total, completion);
                left -= 1;
            }
        }
        total
    }

    #[inline(never)]
    fn poll_in_full(&mut self) {
        let desk = &mut self.desk;
        with_ring!(AnyCompletionRing, &mut self.ring, |ring| desk.stage(ring));
    }
}

impl Desk {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            table: Table::new(),
            shared,
            run: None,
            run_end: 0,
            staged: None,
        }
    }

    /// Breaks with a completion, or with `None` if there is none. No run may be in progress.
    #[inline(always)]
    pub fn short_way(
        &mut self,
        ring: &mut (impl CompletionRing + ?Sized),
    ) -> ControlFlow<Option<Completion>> {
        debug_assert!(self.run.is_none());
        // In this order, since a notice that precedes the CQE was left before the CQE was written.
        let cqe = ring.peek();
        if self.shared.inbox.wants_attention() {
            return ControlFlow::Continue(());
        }
        let Some(cqe) = cqe else {
            return ControlFlow::Break(None);
        };
        // SAFETY: it was just peeked, and no notice is waiting.
        match unsafe { self.take_quickly(ring, self.table.cache(), ring.quick(cqe)) } {
            None => ControlFlow::Continue(()),
            taken => ControlFlow::Break(taken),
        }
    }

    /// Stages the next completion, if there is one.
    #[inline(always)]
    pub fn stage(&mut self, ring: &mut (impl CompletionRing + ?Sized)) {
        // SAFETY: there is no run, and whatever was staged has been taken.
        if self.run.is_some() || unsafe { self.stage_message(ring) }.is_none() {
            self.stage_next(ring);
        }
    }

    /// `None` if there is no run, or if the request was the queue's own.
    #[inline(always)]
    pub fn next_of_run(&mut self) -> Option<Completion> {
        // SAFETY: the table keeps the pair.
        let pair = unsafe { self.run?.as_ref() };
        let tail = pair.send.tail();
        if tail + 1 >= self.run_end {
            self.run = None;
            // A panic in a fold can leave a run that has ended.
            if tail == self.run_end {
                return None;
            }
        }
        // SAFETY: this is the consumer, and a CQE has covered all of the run.
        let slot = unsafe { pair.send.drain(tail, 1) }.next()?;
        Some(slot.unless_flush()?.complete(pair.id))
    }

    /// Takes some of the run, up to `left`, and says how many more are wanted.
    #[inline(always)]
    fn fold_run<A>(
        &mut self,
        mut left: usize,
        mut total: A,
        add: &mut impl FnMut(A, Completion) -> A,
    ) -> (usize, A) {
        // SAFETY: the table keeps the pair.
        let Some(pair) = self.run.map(|pair| unsafe { pair.as_ref() }) else {
            return (left, total);
        };
        let first = pair.send.tail();
        let count = (self.run_end - first)
            .min(pair.send.before_wrap(first))
            .min(left as u64);
        left -= count as usize;
        // SAFETY: this is the consumer, and a CQE has covered all of the run.
        for slot in unsafe { pair.send.drain(first, count) } {
            match slot.unless_flush() {
                Some(slot) => total = add(total, slot.complete(pair.id)),
                None => left += 1,
            }
        }
        if pair.send.tail() == self.run_end {
            self.run = None;
        }
        (left, total)
    }

    /// Takes the slot that a CQE is for, or starts the run that it ends.
    ///
    /// # Safety
    /// `quick` is the ring's next CQE, no notice precedes it, and `cache` is the table's.
    #[inline(always)]
    unsafe fn take_quickly(
        &mut self,
        ring: &mut (impl CompletionRing + ?Sized),
        cache: Cache,
        quick: Quick,
    ) -> Option<Completion> {
        // SAFETY: this is the consumer, and the table keeps its pairs. Each slot is outstanding, and
        // is the one that the CQE is for, so the device is done with it. The ring advances before
        // the slot is retired, since the slot stands for the CQE's room.
        unsafe {
            match quick {
                Quick::Sent { queue, counter } => {
                    let pair = cache.get(queue, Side::Send)?.as_ref();
                    let (ledger, tail) = (&pair.send, pair.send.tail());
                    if tail == ledger.head() {
                        return None;
                    }
                    if !ledger
                        .peek(tail)
                        .is_plainly_for(counter, ledger.counter_mask)
                    {
                        let last = ledger.find_between(tail, ledger.head(), counter)?;
                        (self.run, self.run_end) = (Some(NonNull::from(pair)), last + 1);
                        ring.advance();
                        return None;
                    }
                    let slot = ledger.take(tail);
                    ring.advance();
                    ledger.retire(tail);
                    Some(slot.complete(pair.id))
                }
                Quick::Received {
                    queue,
                    length,
                    immediate: None,
                    payload: None,
                    ..
                } => {
                    let pair = cache.get(queue, Side::Receive)?.as_ref();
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
                _ => None,
            }
        }
    }
}
