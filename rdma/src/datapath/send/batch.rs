//! Requests that share a doorbell.
//!
//! Each WQE stays unfinished until the next comes, so that it can still be made to ask for a CQE.

use std::mem::ManuallyDrop;

use rdma_providers::dispatch::rarely;
use rdma_providers::with_ring;
use rdma_providers::work::SendRing;

use super::limits::Limits;
use super::signaling::Signaling;
use super::{
    Lengths, Place, Sender, Unfinished, ring_doorbell, take_memory, wants_signal, write_simple,
};
use crate::datapath::slot::InFlight;
use crate::ring::fifo::Producer;
use crate::work::request::PostError;
use crate::work::request::plan::Split;

/// A batch in progress. It borrows its sender, so nothing else can touch the ring meanwhile.
pub(crate) struct OpenBatch<'s> {
    sender: &'s mut Sender,
    tail: Tail,
    /// The number of the batch's first request.
    first: u64,
}

/// How a batch ends so far.
#[derive(Clone, Copy)]
struct Tail {
    /// The ring's unfinished WQE.
    last: Option<Unfinished>,
    /// Whether its request has left signalling to the queue.
    leaves_signal: bool,
}

impl<'s> OpenBatch<'s> {
    #[inline(always)]
    pub fn new(sender: &'s mut Sender) -> Self {
        sender.open_batches += 1;
        sender.lengths_alone = Lengths::default();
        Self {
            first: sender.slots.pushed(),
            sender,
            tail: Tail {
                last: None,
                leaves_signal: true,
            },
        }
    }

    #[inline(always)]
    pub fn posted(&self) -> usize {
        (self.sender.slots.pushed() - self.first) as usize
    }

    #[inline(always)]
    pub fn post(&mut self, request: impl Split) -> Result<(), PostError> {
        let leaves_signal = request.plan().options.signaled.is_none();
        // SAFETY: `last` is the unfinished WQE of the borrowed sender's ring.
        let result = unsafe { self.sender.post_at(Place::Batched(self.tail.last), request) };
        self.note(result, leaves_signal)
    }

    #[inline(always)]
    fn note(
        &mut self,
        result: Result<Unfinished, PostError>,
        leaves_signal: bool,
    ) -> Result<(), PostError> {
        self.tail.last = Some(result.map_err(|error| error.after(self.posted()))?);
        self.tail.leaves_signal = leaves_signal;
        Ok(())
    }

    /// As [`post`](Self::post) for each, but it chooses the provider and finds room once for many.
    #[inline(always)]
    pub fn post_all(&mut self, requests: impl Iterator<Item: Split>) -> Result<(), PostError> {
        // The iterator may panic after a request that the queue must signal, and the batch live on.
        let mut this = scopeguard::guard(self, |this| {
            if let Some(last) = this.tail.last {
                // SAFETY: `last` is the unfinished WQE of the borrowed sender's ring.
                this.tail.last = Some(unsafe { this.sender.signal_if_due(last) });
            }
        });
        let posted = this.post_windows(requests);
        scopeguard::ScopeGuard::into_inner(this);
        posted
    }

    #[inline(always)]
    fn post_windows(&mut self, mut requests: impl Iterator<Item: Split>) -> Result<(), PostError> {
        loop {
            let Sender {
                ring,
                slots,
                signaling,
                limits,
                open_batches,
                ..
            } = &mut *self.sender;
            // Only the last request of the window can be one that the queue must signal.
            let most = match open_batches {
                1 => signaling.continue_run(slots.pushed()),
                _ => 0,
            };
            let (tail, mut left_over) = (&mut self.tail, None);
            let limits = &{ *limits };
            // SAFETY: the slots, the limits and the tail are all this ring's.
            let is_used_up = with_ring!(AnySendRing, ring, |ring| unsafe {
                post_simple_ones(
                    ring,
                    slots,
                    limits,
                    tail,
                    &mut requests,
                    (most, signaling, &mut left_over),
                )
            });
            if is_used_up && let Some(last) = self.tail.last {
                // SAFETY: `last` is the unfinished WQE of the borrowed sender's ring.
                self.tail.last = Some(unsafe { self.sender.signal_if_due(last) });
            }
            let Some(request) = left_over else {
                return Ok(());
            };
            let leaves_signal = request.plan().options.signaled.is_none();
            // SAFETY: `last` is the unfinished WQE of the borrowed sender's ring.
            let result = unsafe {
                self.sender
                    .post_out_of_line((Place::Batched(self.tail.last), request))
            };
            self.note(result, leaves_signal)?;
        }
    }

    /// Rings the doorbell, and says how many requests were posted.
    #[inline(always)]
    pub fn submit(self) -> usize {
        let this = &mut *ManuallyDrop::new(self);
        let posted = this.posted();
        // SAFETY: `last` is the unfinished WQE, and the batch is not dropped.
        unsafe {
            this.sender
                .close_batch(this.tail.last, this.tail.leaves_signal, posted == 1)
        };
        posted
    }
}

/// The fast path in a loop, for up to `most` requests. It leaves the first that it does not take in
/// `left_over`, and says whether it has used all the slots that it could.
///
/// # Safety
/// `slots`, `limits` and `tail` are `ring`'s.
#[inline(always)]
unsafe fn post_simple_ones<Q: Split, I: Iterator<Item = Q>>(
    ring: &mut (impl SendRing + ?Sized),
    slots: &mut Producer<InFlight>,
    limits: &Limits,
    tail: &mut Tail,
    requests: &mut I,
    (most, signaling, left_over): (u64, &mut Signaling, &mut Option<Q>),
) -> bool {
    slots.with_window(
        most,
        #[inline(always)]
        |window| {
            #[expect(
                clippy::while_let_on_iterator,
                reason = "`&mut I`'s `next` is not always inlined"
            )]
            while let Some(request) = requests.next() {
                let plan = request.plan();
                if let Some(simple) = limits.simple(&limits.lengths, &plan, request.local(), true)
                    && let Some(vacancy) = window.vacancy()
                {
                    let (place, number) = (Place::Batched(tail.last), vacancy.number());
                    let signaled = wants_signal(limits, &plan, place);
                    if signaled {
                        signaling.end_run();
                        signaling.continue_run(number + 1);
                    }
                    let buffers = take_memory(&plan, request.into_local(), number);
                    // SAFETY: the tail names the unfinished WQE, the limits allow the request, and `buffers`
                    // or an attachment keeps its memory.
                    let written = unsafe {
                        write_simple(ring, place, vacancy, &plan, simple, buffers, signaled)
                    };
                    *tail = Tail {
                        last: Some(written),
                        leaves_signal: plan.options.signaled.is_none(),
                    };
                } else {
                    rarely();
                    // Optimiser trick: it holds `None`, and an assignment would bring drop code.
                    std::mem::forget(left_over.replace(request));
                    break;
                }
            }
            window.is_used_up()
        },
    )
}

impl Drop for OpenBatch<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // Optimiser trick: the call takes the fields by value, so the batch stays in registers.
        // SAFETY: `last` is the unfinished WQE, and this is its last use.
        unsafe {
            self.sender
                .close_dropped_batch(self.tail.last, self.tail.leaves_signal)
        };
    }
}

impl Sender {
    /// Signals the latest request if the queue is full, or if the run is too long.
    ///
    /// # Safety
    /// `last` is the ring's unfinished WQE.
    #[cold]
    #[inline(never)]
    unsafe fn signal_if_due(&mut self, last: Unfinished) -> Unfinished {
        if self.room() > 0 && !self.signaling.is_overdue(self.slots.pushed()) {
            return last;
        }
        self.signaling.end_run();
        // SAFETY: the WQE is unfinished, so the device has not read it.
        with_ring!(AnySendRing, &mut self.ring, |ring| unsafe {
            Unfinished::new(ring.signal(last.get()))
        })
    }

    /// # Safety
    /// `last` is the ring's unfinished WQE, if it has one.
    #[inline(always)]
    unsafe fn close_batch(&mut self, last: Option<Unfinished>, signal: bool, is_alone: bool) {
        self.open_batches -= 1;
        if self.open_batches == 0 {
            self.lengths_alone = self.limits.lengths;
        }
        let Some(mut last) = last else { return };
        // SAFETY: the WQE is unfinished until the doorbell.
        with_ring!(AnySendRing, &mut self.ring, |ring, may_flush| unsafe {
            if signal {
                self.signaling.end_run();
                last = Unfinished::new(ring.signal(last.get()));
            }
            ring_doorbell(ring, may_flush, &self.pair, last, is_alone);
        });
    }

    /// A panic in the user's iterator can have left a request that is due to be signalled.
    ///
    /// # Safety
    /// `last` is the ring's unfinished WQE, if it has one.
    #[inline(never)]
    unsafe fn close_dropped_batch(&mut self, last: Option<Unfinished>, signal: bool) {
        // SAFETY: signalling leaves the WQE unfinished.
        unsafe {
            let last = last.map(|last| self.signal_if_due(last));
            self.close_batch(last, signal, false);
        }
    }
}
