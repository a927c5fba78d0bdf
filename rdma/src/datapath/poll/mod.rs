//! The consumer of a completion queue, and its fast path: a successful send-queue request, or a
//! connection's message for one piece of memory.
//!
//! A CQE is given back to the device before its slot is given back to the producer, since the slot stands for the CQE's
//! room in the ring.
#![allow(unsafe_code)]

mod end;
mod general;
mod health;
mod table;
mod unordered;

use std::ptr::NonNull;
use std::sync::Arc;

use rdma_providers::completion::{CompletionRing, Quick};
use rdma_providers::dispatch::AnyCompletionRing;
use rdma_providers::with_ring;

use self::end::{End, Sends};
pub(super) use self::end::{QueueEnd, Requests};
use self::health::HealthCheck;
use self::table::Table;
pub(super) use self::unordered::Reordering;
use super::notices::Notices;
use super::slot::{Finished, InFlight, Tag};
use crate::device::Context;
use crate::memory::Buffer;
use crate::ring::fifo::Front;
use crate::ring::indexed::{Claim, ConsumerId};
use crate::work::completion::{Completion, Kind};

/// The one consumer of a completion queue's ring, and of the slots of every queue that completes
/// there.
pub(crate) struct Poller {
    pub ring: AnyCompletionRing,
    /// A send queue whose oldest requests a CQE has covered. `sends` has lent it.
    run: Option<Box<End<Sends>>>,
    sends: Table<Sends>,
    receives: Table<Requests>,
    notices: Arc<Notices>,
    health: HealthCheck,
    id: ConsumerId,
    /// Optimiser trick: the general path leaves its result here, so that the fast path's need not
    /// share a place in memory with it, and stays in registers.
    staged: Option<Completion>,
}

/// What the fast path made of the ring's next entry.
enum Fast {
    Completed(Completion),
    Empty,
    /// It may have started a run. Otherwise nothing has changed.
    Declined,
}

impl Poller {
    pub(super) fn new(
        ring: AnyCompletionRing,
        notices: Arc<Notices>,
        context: Arc<Context>,
    ) -> Self {
        Self {
            ring,
            run: None,
            sends: Table::new(),
            receives: Table::new(),
            notices,
            health: HealthCheck::new(context),
            id: ConsumerId::new(),
            staged: None,
        }
    }

    #[inline(always)]
    pub fn poll(&mut self) -> Option<Completion> {
        if self.run.is_none() {
            match self.take_cqe() {
                Fast::Completed(completion) => return Some(completion),
                Fast::Empty => return None,
                Fast::Declined => {}
            }
        }
        if let Some(completion) = self.next_of_run() {
            return Some(completion);
        }
        self.poll_general();
        self.staged.take()
    }

    /// As [`poll`](Self::poll), but while the completion has no buffers and its CQE covers later
    /// requests, the next one's replaces it. Also says how many requests that makes.
    #[inline(always)]
    pub fn poll_run(&mut self) -> Option<(Completion, usize)> {
        let (mut last, mut count) = (self.poll()?, 1);
        if last.buffers.is_empty()
            && let Some(end) = &mut self.run
        {
            let Sends { slots, run, .. } = &mut end.requests;
            // The run's last request can be a flush, and then the one before it gives the result.
            let most = run.saturating_sub(2);
            let skipped =
                slots.discard_while(most, Tag::users_request(0), |slot| !slot.has_buffers());
            *run -= skipped;
            count += skipped;
        }
        while last.buffers.is_empty() && self.run.is_some() {
            if let Some(next) = self.next_of_run() {
                // Optimiser trick: it has no buffers, and an assignment would bring their drop code.
                std::mem::forget(std::mem::replace(&mut last, next));
                count += 1;
            }
        }
        Some((last, count))
    }

    #[inline(always)]
    fn take_cqe(&mut self) -> Fast {
        let completion =
            match with_ring!(AnyCompletionRing, &mut self.ring, |ring| ring.peek_quick()) {
                Quick::Sent { queue, counter } if !self.notices.are_pending() => {
                    self.take_send(queue, counter)
                }
                Quick::Received {
                    queue,
                    index,
                    length,
                    immediate,
                    payload,
                } if !self.notices.are_pending() => {
                    self.take_message(queue, index, (length, immediate), payload)
                }
                Quick::Empty if !self.notices.are_pending() && !self.health.count_empty_poll() => {
                    return Fast::Empty;
                }
                _ => None,
            };
        completion.map_or(Fast::Declined, Fast::Completed)
    }

    /// The ring's next CQE is a send's success, and no notice precedes it.
    #[inline(always)]
    fn take_send(&mut self, queue: u32, counter: u16) -> Option<Completion> {
        let end = self.sends.cached(queue)?;
        let Some(front) = end
            .requests
            .slots
            .front_matching(counter, end.requests.by_counter)
        else {
            self.start_run(queue, counter);
            return None;
        };
        advance(&mut self.ring);
        let tag = Tag(front.tag());
        // SAFETY: the CQE carries this request's queue and counter, and no notice precedes it.
        Some(
            front
                .pop()
                .complete(unsafe { Finished::new() }, tag, end.origin),
        )
    }

    /// As for [`take_send`](Self::take_send), but the CQE is not the oldest request's.
    #[inline(never)]
    fn start_run(&mut self, queue: u32, counter: u16) {
        let Some(end) = self.sends.cached(queue) else {
            return;
        };
        let earlier = with_ring!(AnyCompletionRing, &mut self.ring, |ring| {
            match ring.is_unordered() {
                true => end.bring_forward(counter).map(|()| 0),
                false => end.find(counter),
            }
            .inspect(|_| ring.advance())
        });
        if let Some(earlier) = earlier {
            self.lend_run(queue, earlier + 1);
        }
    }

    /// No run is in progress, `queue` is cached, and a CQE covers its `count` oldest requests.
    #[inline(always)]
    fn lend_run(&mut self, queue: u32, count: usize) {
        if let Some(mut end) = self.sends.lend(queue) {
            end.requests.run = count;
            // Optimiser trick: it holds `None`, and an assignment would bring drop code.
            std::mem::forget(self.run.replace(end));
        }
    }

    /// `None` if there is no run, or if the request was the queue's own flush.
    #[inline(always)]
    fn next_of_run(&mut self) -> Option<Completion> {
        let end = self.run.as_deref_mut()?;
        let front = end.requests.slots.front_matching(0, Tag::users_request(0));
        let Some(front) = front else {
            self.skip_flush();
            return None;
        };
        let (tag, origin) = (Tag(front.tag()), end.origin);
        let request = front.pop();
        end.requests.run -= 1;
        if end.requests.run == 0 {
            self.end_run();
        }
        // SAFETY: a run counts only requests that a CQE has covered.
        Some(request.complete(unsafe { Finished::new() }, tag, origin))
    }

    #[cold]
    #[inline(never)]
    fn skip_flush(&mut self) {
        if let Some(end) = &mut self.run {
            end.requests.slots.front().map(Front::pop);
            end.requests.run -= 1;
            if end.requests.run == 0 {
                self.end_run();
            }
        }
    }

    #[inline(never)]
    fn end_run(&mut self) {
        if let Some(end) = self.run.take() {
            self.sends.give_back(end);
        }
    }

    /// The ring's next CQE is a SEND's arrival, as [`Quick::Received`] describes it, and no notice
    /// precedes it.
    #[inline(always)]
    fn take_message(
        &mut self,
        queue: u32,
        index: u32,
        (length, immediate): (u32, Option<u32>),
        payload: Option<NonNull<u8>>,
    ) -> Option<Completion> {
        let end = self.receives.cached(queue)?;
        let origin = end.origin;
        // SAFETY: this is the ring's next CQE, it is this queue's, and no notice precedes it.
        let (mut receive, finished) = unsafe { Receive::of_cqe(&mut end.requests, index) }?;
        let tag = receive.tag();
        if tag.kind() != Kind::RECEIVE || length > tag.length() {
            return None;
        }
        match (receive.request().buffers(&finished).first_mut(), payload) {
            (Some(buffer), _) => {
                buffer.fill(length as usize);
                if let Some(data) = payload {
                    // SAFETY: the CQE holds `length` bytes until the ring advances.
                    unsafe { copy_payload(buffer, data) };
                }
            }
            (None, Some(_)) => return None,
            (None, None) => {}
        }
        let completion = receive
            .take(&mut self.ring, &mut self.id)
            .complete(finished, tag, origin);
        Some(completion.received(Kind::RECEIVE, length, immediate))
    }
}

#[inline(always)]
fn advance(ring: &mut AnyCompletionRing) {
    with_ring!(AnyCompletionRing, ring, |ring| ring.advance());
}

/// # Safety
/// The buffer's length in bytes are readable at `data`.
#[inline(never)]
unsafe fn copy_payload(buffer: &mut Buffer, data: NonNull<u8>) {
    // SAFETY: the source is as long as the buffer.
    unsafe { buffer.copy_from_ring(data) }
}

/// The receive that a CQE is for, still in its slot.
enum Receive<'q> {
    Own(Front<'q, InFlight>),
    Shared(Claim<'q, InFlight>),
}

impl<'q> Receive<'q> {
    /// `index` is what the CQE says, which only a shared queue's does.
    ///
    /// # Safety
    /// The ring's next CQE is for one of `requests`, and not for any from before a reset that has
    /// been applied to them.
    #[inline(always)]
    unsafe fn of_cqe(requests: &'q mut Requests, index: u32) -> Option<(Self, Finished)> {
        // SAFETY: a queue pair's own receives complete in order. A shared one is named by one CQE
        // only, so no other poller claims it.
        unsafe {
            let receive = match requests {
                Requests::Own(slots) => Self::Own(slots.front()?),
                Requests::Shared(slots, ..) => Self::Shared(slots.claim(index)?),
            };
            Some((receive, Finished::new()))
        }
    }

    #[inline(always)]
    fn tag(&self) -> Tag {
        Tag(match self {
            Self::Own(front) => front.tag(),
            Self::Shared(claim) => claim.tag(),
        })
    }

    #[inline(always)]
    fn request(&mut self) -> &mut InFlight {
        match self {
            Self::Own(front) => front.get_mut(),
            Self::Shared(claim) => claim.get_mut(),
        }
    }

    /// Consumes the CQE and empties the slot.
    #[inline(always)]
    fn take(self, ring: &mut AnyCompletionRing, consumer: &mut ConsumerId) -> InFlight {
        // A shared queue can be destroyed as soon as no CQE is left, so its slot is emptied first.
        let taken = match self {
            Self::Own(front) => Err(front),
            Self::Shared(claim) => Ok(claim.take()),
        };
        advance(ring);
        match taken {
            Err(front) => front.pop(),
            Ok((request, emptied)) => {
                emptied.give_back(consumer);
                request
            }
        }
    }
}
