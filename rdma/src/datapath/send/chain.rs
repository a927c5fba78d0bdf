//! Requests that share a doorbell.
//!
//! Each WQE stays unfinished until the next comes, so that it can still be made to ask for a
//! completion. Cold calls take and return the state by value, which keeps it in registers.

use rdma_providers::work::{SendRing, Written};
use rdma_providers::{with_card_ring, with_ring};

use super::long_way::Place;
use super::rules::Admitted;
use super::{Books, Sender, ring_doorbell};
use crate::datapath::ledger::Window;
use crate::work::request::PostError;
use crate::work::request::local::Local;
use crate::work::request::plan::Plan;

/// A batch in progress. It is only ever used with the sender that started it.
#[derive(Clone, Copy)]
pub(crate) struct Chain {
    /// The ring's unfinished WQE, unless nothing is posted yet.
    last: Written,
    signal_last: bool,
    first: u64,
    head: u64,
    /// It ends where a request is due to be signalled, if not before.
    window: Window,
}

impl Chain {
    #[inline(always)]
    pub fn posted(&self) -> usize {
        (self.head - self.first) as usize
    }

    #[inline(always)]
    fn last(&self) -> Option<Written> {
        (!self.last.wqe.is_null()).then_some(self.last)
    }

    #[inline(always)]
    fn add(&mut self, written: Written, plan: &Plan<'_>) {
        (self.last, self.signal_last) = (written, plan.options.signaled.is_none());
        self.head += 1;
    }

    /// Opens the window if it can.
    #[inline(always)]
    fn has_room(&mut self, ring: &mut (impl SendRing + ?Sized), books: &mut Books) -> bool {
        if self.window.is_closed() {
            (self.window, self.last) = books.reopen(ring, self.last);
        }
        !self.window.is_closed()
    }

    /// # Safety
    /// The window is open, the rules have admitted the request, and its operation suits the transport.
    #[inline(always)]
    unsafe fn link<L: Local>(
        &mut self,
        ring: &mut (impl SendRing + ?Sized),
        books: &mut Books,
        request: (Plan<'_>, L, Admitted<'_>),
    ) {
        let plan = request.0;
        // SAFETY: `last` is the unfinished WQE, and the caller vouches for the rest.
        let written = unsafe {
            if let Some(previous) = self.last() {
                ring.chain(previous);
            }
            books.write(
                ring,
                &mut self.window,
                self.head,
                request,
                plan.options.signaled == Some(true),
            )
        };
        self.add(written, &plan);
    }
}

impl Books {
    #[inline(always)]
    fn batch_window(&self, head: u64) -> Window {
        if self.open_batches != 1 {
            return Window::CLOSED;
        }
        let most = self.longest_run.saturating_sub(head - self.signaled_to) + 1;
        self.pair.send.window_at(head, most)
    }

    /// Signals `last` if that is due, and finds room for more.
    #[cold]
    #[inline(never)]
    fn reopen(
        &mut self,
        ring: &mut (impl SendRing + ?Sized),
        mut last: Written,
    ) -> (Window, Written) {
        let head = self.pair.send.head();
        if !last.wqe.is_null() && self.is_due(head) {
            self.signaled_to = head;
            // SAFETY: a chain's `last` is the unfinished WQE.
            last = unsafe { ring.signal(last) };
        }
        (self.batch_window(head), last)
    }
}

impl Sender {
    #[inline(always)]
    pub fn start_chain(&mut self) -> Chain {
        self.window = Window::CLOSED;
        self.books.open_batches += 1;
        let head = self.pair().send.head();
        let last = Written {
            wqe: std::ptr::null_mut(),
            words: [0; 2],
        };
        Chain {
            last,
            signal_last: true,
            first: head,
            head,
            window: self.books.batch_window(head),
        }
    }

    /// # Safety
    /// `chain` is this sender's latest, nothing else was posted since it started, and the operation
    /// suits the transport.
    #[inline(always)]
    pub unsafe fn post_next<L: Local>(
        &mut self,
        chain: &mut Chain,
        plan: Plan<'_>,
        local: L,
    ) -> Result<(), PostError> {
        with_card_ring!(AnySendRing, &mut self.ring, |ring| {
            if chain.has_room(ring, &mut self.books)
                && let Some(admitted) =
                    self.rules
                        .admit(&plan, &local, self.books.pair.send.scatters, true)
            {
                // SAFETY: it was just admitted, and the caller vouches for the rest.
                unsafe { chain.link(ring, &mut self.books, (plan, local, admitted)) };
                return Ok(());
            }
        });
        // SAFETY: the conditions are the same.
        unsafe { self.post_next_in_full(chain, plan, local) }
    }

    /// As [`post_next`](Self::post_next) for each, but chooses the provider once.
    ///
    /// # Safety
    /// The same.
    #[inline(always)]
    pub unsafe fn post_all<'a, L: Local>(
        &mut self,
        chain: &mut Chain,
        mut requests: impl Iterator<Item = (Plan<'a>, L)>,
    ) -> Result<(), PostError> {
        let (rules, scatters) = (self.rules, self.pair().send.scatters);
        loop {
            let unusual = 'short_way: {
                with_card_ring!(AnySendRing, &mut self.ring, |ring| while chain
                    .has_room(ring, &mut self.books)
                {
                    // With no call in this loop, its state stays in registers.
                    while !chain.window.is_closed() {
                        let Some((plan, local)) = requests.next() else {
                            return Ok(());
                        };
                        let Some(admitted) = rules.admit(&plan, &local, scatters, true) else {
                            break 'short_way Some((plan, local));
                        };
                        // SAFETY: it was just admitted, and the caller vouches for the rest.
                        unsafe { chain.link(ring, &mut self.books, (plan, local, admitted)) };
                    }
                });
                requests.next()
            };
            let Some((plan, local)) = unusual else {
                return Ok(());
            };
            // SAFETY: the conditions are the same.
            unsafe { self.post_next_in_full(chain, plan, local) }?;
        }
    }

    #[inline(always)]
    unsafe fn post_next_in_full<L: Local>(
        &mut self,
        chain: &mut Chain,
        plan: Plan<'_>,
        local: L,
    ) -> Result<(), PostError> {
        // SAFETY: `last` is the unfinished WQE, and the caller vouches for the rest.
        let written =
            unsafe { self.post_in_full((plan.copied(), local, Place::Batched(chain.last()))) };
        chain.add(written.map_err(|error| error.after(chain.posted()))?, &plan);
        chain.window = Window::CLOSED;
        Ok(())
    }

    /// Rings the doorbell.
    ///
    /// # Safety
    /// As for [`post_next`](Self::post_next), and the chain is not used again.
    #[inline(always)]
    pub unsafe fn submit(&mut self, chain: &Chain) {
        // SAFETY: the conditions are the same.
        unsafe {
            self.ring_after(
                chain.head,
                chain.last,
                chain.signal_last,
                chain.posted() == 1,
            )
        }
    }

    /// As [`submit`](Self::submit), in so little code that it is inlined even where a panic unwinds.
    ///
    /// # Safety
    /// The same.
    #[inline(always)]
    pub unsafe fn submit_out_of_line(&mut self, chain: &Chain) {
        #[inline(never)]
        unsafe fn ring(sender: &mut Sender, wqe: *mut u8, words: [u32; 2], signal: bool) {
            // SAFETY: the conditions are the same.
            unsafe {
                sender.ring_after(
                    sender.pair().send.head(),
                    Written { wqe, words },
                    signal,
                    false,
                )
            }
        }
        // SAFETY: the conditions are the same.
        unsafe { ring(self, chain.last.wqe, chain.last.words, chain.signal_last) }
    }

    #[inline(always)]
    unsafe fn ring_after(&mut self, head: u64, mut last: Written, signal: bool, alone: bool) {
        self.books.open_batches -= 1;
        if last.wqe.is_null() {
            return;
        }
        let signal = signal || self.books.is_due(head);
        if signal {
            self.books.signaled_to = head;
        }
        // SAFETY: `last` is the ring's unfinished WQE.
        with_ring!(AnySendRing, &mut self.ring, |ring| unsafe {
            if signal {
                last = ring.signal(last);
            }
            ring_doorbell(ring, &self.books.pair, last, alone);
        });
    }
}
