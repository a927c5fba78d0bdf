//! Requests that share a doorbell.
//!
//! Each WQE stays unfinished until the next comes, so that it can still be made to ask for a CQE.

use std::mem::ManuallyDrop;

use rdma_providers::with_ring;
use rdma_providers::work::{SendRing, Written};

use super::{Place, Sender, ring_doorbell, take_memory, wants_signal, write_simple};
use crate::work::request::PostError;
use crate::work::request::local::Local;
use crate::work::request::plan::Plan;

/// A batch in progress. It borrows its sender, so nothing else can touch the ring meanwhile.
pub(crate) struct OpenBatch<'s> {
    sender: &'s mut Sender,
    /// The ring's unfinished WQE.
    last: Option<Written>,
    /// Whether its request has left signalling to the queue.
    signal_last: bool,
    /// The number of the batch's first request.
    first: u64,
}

impl<'s> OpenBatch<'s> {
    #[inline(always)]
    pub fn new(sender: &'s mut Sender) -> Self {
        sender.set_open_batches(sender.open_batches + 1);
        Self {
            first: sender.slots.pushed(),
            sender,
            last: None,
            signal_last: true,
        }
    }

    #[inline(always)]
    pub fn posted(&self) -> usize {
        (self.sender.slots.pushed() - self.first) as usize
    }

    #[inline(always)]
    pub fn post<L: Local>(&mut self, plan: Plan<'_>, local: L) -> Result<(), PostError> {
        // SAFETY: `last` is the unfinished WQE of the borrowed sender's ring.
        let result = unsafe { self.sender.post_at(Place::Batched(self.last), plan, local) };
        self.note(result, &plan)
    }

    #[inline(always)]
    fn note(
        &mut self,
        result: Result<Written, PostError>,
        plan: &Plan<'_>,
    ) -> Result<(), PostError> {
        self.last = Some(result.map_err(|error| error.after(self.posted()))?);
        self.signal_last = plan.options.signaled.is_none();
        Ok(())
    }

    /// As [`post`](Self::post) for each, but it chooses the provider and finds room once for many.
    #[inline(always)]
    pub fn post_all<'a, L: Local>(
        &mut self,
        mut requests: impl Iterator<Item = (Plan<'a>, L)>,
    ) -> Result<(), PostError> {
        while let Some((plan, local)) = self.post_simple_ones(&mut requests) {
            let request = (Place::Batched(self.last), plan.copied(), local);
            // SAFETY: `last` is the unfinished WQE of the borrowed sender's ring.
            let result = unsafe { self.sender.post_general(request) };
            self.note(result, &plan)?;
        }
        Ok(())
    }

    /// The fast path in a loop. Returns the first request that it does not take, if there is one.
    #[inline(always)]
    fn post_simple_ones<'a, L: Local>(
        &mut self,
        requests: &mut impl Iterator<Item = (Plan<'a>, L)>,
    ) -> Option<(Plan<'a>, L)> {
        let Self {
            sender,
            last,
            signal_last,
            ..
        } = self;
        let Sender {
            ring,
            slots,
            signaling,
            ..
        } = *sender;
        let limits = sender.limits;
        // Only the last request of the window can be one that the queue must signal.
        let most = match sender.open_batches {
            1 => signaling.continue_run(slots.pushed()) as usize,
            _ => 0,
        };
        let (left_over, is_used_up) = slots.with_window(
            most,
            #[inline(always)]
            |window| {
                let left_over = with_ring!(AnySendRing, ring, |ring| loop {
                    let Some((plan, local)) = requests.next() else {
                        break None;
                    };
                    let (Some(vacancy), Some(simple)) = (
                        window.vacancy(),
                        limits.simple(&limits.lengths, &plan, &local),
                    ) else {
                        break Some((plan, local));
                    };
                    let (place, number) = (Place::Batched(*last), vacancy.number());
                    let signaled = wants_signal(&limits, &plan, place);
                    if signaled {
                        signaling.end_run();
                        signaling.continue_run(number + 1);
                    }
                    let buffers = take_memory(&plan, local, number);
                    // SAFETY: `last` is the unfinished WQE, the limits allow the request, and `buffers`
                    // or an attachment keeps its memory.
                    *last = Some(unsafe {
                        write_simple(ring, place, vacancy, &plan, simple, buffers, signaled)
                    });
                    *signal_last = plan.options.signaled.is_none();
                });
                (left_over, window.is_used_up())
            },
        );
        if is_used_up && let Some(written) = *last {
            // SAFETY: `last` is the unfinished WQE of the borrowed sender's ring.
            *last = Some(unsafe { sender.signal_if_due(written) });
        }
        left_over
    }

    /// Rings the doorbell, and says how many requests were posted.
    #[inline(always)]
    pub fn submit(self) -> usize {
        let this = &mut *ManuallyDrop::new(self);
        let posted = this.posted();
        // SAFETY: `last` is the unfinished WQE, and the batch is not dropped.
        unsafe {
            this.sender
                .close_batch(this.last, this.signal_last, posted == 1)
        };
        posted
    }
}

impl Drop for OpenBatch<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // Optimiser trick: the call takes the fields by value, so the batch stays in registers.
        // SAFETY: `last` is the unfinished WQE, and this is its last use.
        unsafe { self.sender.close_dropped_batch(self.last, self.signal_last) };
    }
}

impl Sender {
    /// Signals the latest request if the queue is full, or if the run is too long.
    ///
    /// # Safety
    /// `last` is the ring's unfinished WQE.
    #[cold]
    #[inline(never)]
    unsafe fn signal_if_due(&mut self, last: Written) -> Written {
        if self.room() > 0 && !self.signaling.is_overdue(self.slots.pushed()) {
            return last;
        }
        self.signaling.end_run();
        // SAFETY: the WQE is unfinished, so the device has not read it.
        with_ring!(AnySendRing, &mut self.ring, |ring| unsafe {
            ring.signal(last)
        })
    }

    /// # Safety
    /// `last` is the ring's unfinished WQE, if it has one.
    #[inline(always)]
    unsafe fn close_batch(&mut self, last: Option<Written>, signal: bool, is_alone: bool) {
        self.set_open_batches(self.open_batches - 1);
        let Some(mut last) = last else { return };
        // SAFETY: the WQE is unfinished until the doorbell.
        with_ring!(AnySendRing, &mut self.ring, |ring, may_flush| unsafe {
            if signal {
                self.signaling.end_run();
                last = ring.signal(last);
            }
            ring_doorbell(ring, may_flush, &self.pair, last, is_alone);
        });
    }

    /// A panic in the user's iterator can have left a request that is due to be signalled.
    ///
    /// # Safety
    /// `last` is the ring's unfinished WQE, if it has one.
    #[inline(never)]
    unsafe fn close_dropped_batch(&mut self, last: Option<Written>, signal: bool) {
        // SAFETY: signalling leaves the WQE unfinished.
        unsafe {
            let last = last.map(|last| self.signal_if_due(last));
            self.close_batch(last, signal, false);
        }
    }
}
