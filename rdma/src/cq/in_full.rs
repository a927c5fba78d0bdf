//! Polling's long way: notices, errors, runs of unsignalled requests, and every other receive.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::{Ordering, fence};

use rdma_providers::completion::{
    CompletionRing, Entry, Failure as ErrorCqe, Quick, Scattered, Side, Success,
};
use rdma_providers::with_ring;

use super::consumer::Consumer;
use crate::completion::{Cause, Completion, DatagramInfo, Failure, Kind, PREFIX_BYTES};
use crate::queue::inbox::{Due, Event, Notice};
use crate::queue::ledger::Ledger;
use crate::queue::pair::Pair;

/// What one step of polling came to.
enum Step {
    Yield(Completion),
    Again,
    Empty,
}

impl Step {
    fn of(completion: Completion) -> Self {
        if completion.kind == Kind::Flush {
            Self::Again
        } else {
            Self::Yield(completion)
        }
    }
}

impl Consumer {
    #[inline(never)]
    pub(super) fn poll_in_full(&mut self) {
        self.staged = loop {
            match self.step() {
                Step::Yield(completion) => break Some(completion),
                Step::Again => {}
                Step::Empty => break None,
            }
        };
    }

    fn step(&mut self) -> Step {
        if let Some(pair) = self.run {
            // SAFETY: the table keeps the pair, and the run is not empty.
            return unsafe { self.next_of_run(pair.as_ref()) }.map_or(Step::Again, Step::Yield);
        }
        let (cqe, position) = with_ring!(AnyCompletionRing, &self.ring, |ring| (
            ring.peek(),
            ring.position()
        ));
        if self.shared.inbox.wants_attention() {
            match self.shared.inbox.due(position) {
                Due::Notice(notice) => return self.heed(notice),
                Due::DeviceGone if cqe.is_none() => return self.cancel_any(),
                Due::DeviceGone | Due::Nothing => {}
            }
        }
        let Some(cqe) = cqe else { return Step::Empty };
        // SAFETY: it was just peeked.
        let entry = with_ring!(AnyCompletionRing, &self.ring, |ring| unsafe {
            match ring.quick(cqe) {
                Quick::Sent { queue, counter } => Some(Entry {
                    queue,
                    side: Side::Send,
                    counter: counter.into(),
                    result: Ok(Success::default()),
                }),
                _ => ring.decode(cqe),
            }
        });
        let Some((entry, pair)) =
            entry.and_then(|entry| Some((entry, self.table.find(entry.queue, entry.side)?)))
        else {
            return self.skip();
        };
        // SAFETY: the table keeps the pair, and only `heed` removes any.
        let pair = unsafe { pair.as_ref() };
        let result = entry
            .result
            .map_err(|error| failure_of(pair, entry.side, error));
        match entry.side {
            Side::Send => self.take_send(pair, entry.counter as u16, result),
            Side::Receive if pair.shared.is_some() => {
                self.take_shared_receive(pair, entry.counter, result)
            }
            Side::Receive => self.take_receive(pair, result),
        }
    }

    fn advance(&mut self) {
        with_ring!(AnyCompletionRing, &mut self.ring, |ring| ring.advance());
    }

    /// Passes over a CQE that names no outstanding request.
    fn skip(&mut self) -> Step {
        self.advance();
        Step::Again
    }

    #[cold]
    fn heed(&mut self, Notice { pair, side, event }: Notice) -> Step {
        let Event::Closed { end, last, .. } = event else {
            self.table.insert(pair, side);
            return Step::Again;
        };
        if pair.ledger(side).tail() < end {
            // SAFETY: the kernel has reset or destroyed the queue since that request was posted.
            return unsafe { cancel_oldest(&pair, side, Cause::Cancelled) };
        }
        match last {
            Some(_) => self.table.remove(pair.queue, side),
            None => pair.ledger(side).finish_reset(),
        }
        self.shared.inbox.finish();
        Step::Again
    }

    #[cold]
    fn cancel_any(&mut self) -> Step {
        match self
            .table
            .queues()
            .find(|(pair, side)| pair.ledger(*side).outstanding() > 0)
        {
            // SAFETY: the device is gone, so it touches no memory.
            Some((pair, side)) => unsafe { cancel_oldest(pair, side, Cause::DeviceGone) },
            None => Step::Empty,
        }
    }

    fn take_send(&mut self, pair: &Pair, counter: u16, result: Result<Success, Failure>) -> Step {
        let (ledger, tail) = (&pair.send, pair.send.tail());
        // SAFETY: this is the consumer, and the limit is never past the head.
        let Some(number) = (unsafe { ledger.find(ledger.limit(), counter) }) else {
            return self.skip();
        };
        // A flush says nothing of the requests before it, so they are not called successful.
        let is_flush = matches!(result, Err(failure) if failure.cause == Cause::Flushed);
        if number > tail && !is_flush {
            (self.run, self.run_end) = (Some(NonNull::from(pair)), number);
            return Step::Again;
        }
        // SAFETY: the CQE covers the slot, and `retire` follows.
        let mut completion = unsafe { ledger.take(tail) }.complete(pair.id);
        match result {
            Err(failure) => completion.fail(failure),
            // Only READs and atomics have a length.
            Ok(Success {
                scattered: Some(Scattered::Cqe { data, capacity }),
                ..
            }) if completion.length > 0 => {
                // SAFETY: the CQE is still ours, and the request is not retired.
                unsafe { scatter(&mut completion, Some((ledger, tail)), data, capacity) };
            }
            Ok(_) => {}
        }
        if number == tail {
            self.advance();
        }
        // SAFETY: it was taken above.
        unsafe { ledger.retire(tail) };
        Step::of(completion)
    }

    fn take_receive(&mut self, pair: &Pair, result: Result<Success, Failure>) -> Step {
        let (ledger, tail) = (&pair.recv, pair.recv.tail());
        if tail >= ledger.limit() {
            return self.skip();
        }
        // SAFETY: receives complete in order, so the CQE covers the slot, and `retire` follows.
        let mut completion = unsafe { ledger.take(tail) }.complete(pair.id);
        let prefix = pair
            .prefixes
            .as_ref()
            .map(|prefixes| prefixes.read(ledger.index(tail)));
        match (
            receive(&mut completion, pair, result, prefix),
            &pair.inline_receives,
        ) {
            // SAFETY: the CQE is still ours, and the request is not retired.
            (Some(Scattered::Cqe { data, capacity }), _) => unsafe {
                scatter(&mut completion, Some((ledger, tail)), data, capacity);
            },
            (Some(Scattered::ReceiveWqe), Some(wqes)) => {
                if !ledger.is_stale() {
                    let (data, capacity) = wqes.payload(tail.wrapping_sub(ledger.origin()) as u32);
                    // SAFETY: the pair keeps the ring, and the request is not retired.
                    unsafe { scatter(&mut completion, Some((ledger, tail)), data, capacity) };
                    fence(Ordering::Acquire);
                }
                // After a reset, new receives overwrite the WQEs.
                if ledger.is_stale() {
                    completion.fail(Cause::Cancelled.into());
                }
            }
            (Some(Scattered::ReceiveWqe), None) => completion.fail(Cause::Device.into()),
            (None, _) => {}
        }
        self.advance();
        // SAFETY: it was taken above.
        unsafe { ledger.retire(tail) };
        Step::Yield(completion)
    }

    fn take_shared_receive(
        &mut self,
        pair: &Pair,
        index: u32,
        result: Result<Success, Failure>,
    ) -> Step {
        // SAFETY: this is the consumer, and the CQE names the index.
        let taken = pair
            .shared
            .as_ref()
            .and_then(|shared| Some((shared, unsafe { shared.take(index) }?)));
        let Some((shared, (slot, prefix, receipt))) = taken else {
            return self.skip();
        };
        let mut completion = slot.complete(pair.id);
        match receive(&mut completion, pair, result, prefix) {
            // SAFETY: the CQE is still ours.
            Some(Scattered::Cqe { data, capacity }) => unsafe {
                scatter(&mut completion, None, data, capacity)
            },
            Some(Scattered::ReceiveWqe) => completion.fail(Cause::Device.into()),
            None => {}
        }
        self.advance();
        shared.give_back(self.shared.id, receipt);
        Step::Yield(completion)
    }
}

fn failure_of(pair: &Pair, side: Side, error: ErrorCqe) -> Failure {
    let cause = Cause::from_status(error.status);
    Failure {
        cause,
        first_cause: pair.note_error_cqe(side, cause),
        vendor_code: error.vendor_code,
    }
}

/// # Safety
/// The caller is the consumer, a request is outstanding, and the device has let go of it.
unsafe fn cancel_oldest(pair: &Pair, side: Side, cause: Cause) -> Step {
    let (ledger, tail) = (pair.ledger(side), pair.ledger(side).tail());
    // SAFETY: the caller vouches for it.
    let mut completion = unsafe {
        let slot = ledger.take(tail);
        ledger.retire(tail);
        slot.complete(pair.id)
    };
    completion.fail(cause.into());
    Step::of(completion)
}

/// Fills in a receive's completion, whose length is still the capacity. Returns where the payload
/// is, if it has yet to be copied.
#[inline]
fn receive(
    completion: &mut Completion,
    pair: &Pair,
    result: Result<Success, Failure>,
    prefix: Option<[u8; PREFIX_BYTES]>,
) -> Option<Scattered> {
    let success = result.map_err(|failure| completion.fail(failure)).ok()?;
    completion.immediate = success.immediate;
    if success.is_write {
        (completion.kind, completion.length) = (Kind::WriteArrived, success.length);
        completion.buffers.fill(0);
        return None;
    }
    let hidden = if prefix.is_some() {
        PREFIX_BYTES as u32
    } else {
        0
    };
    let Some(length) = success
        .length
        .checked_sub(hidden)
        .filter(|&length| length <= completion.length)
    else {
        completion.fail(Cause::LocalLength.into());
        return None;
    };
    completion.length = length;
    completion.buffers.fill(length as usize);
    if let Some(prefix) = &prefix {
        let is_ethernet = pair.is_ethernet.load(Ordering::Relaxed);
        completion.datagram = Some(DatagramInfo::new(success.datagram, prefix, is_ethernet));
    }
    success.scattered.filter(|_| length > 0)
}

/// Copies a payload of the completion's length to the request's own memory.
///
/// # Safety
/// `capacity` bytes are readable at `data`, the completion's length is within its slot's and is what
/// its buffers add up to, and `request` is its ledger and number, not yet retired.
unsafe fn scatter(
    completion: &mut Completion,
    request: Option<(&Ledger, u64)>,
    mut data: NonNull<u8>,
    capacity: u32,
) {
    if completion.length > capacity {
        return completion.fail(Cause::LocalLength.into());
    }
    match request {
        // SAFETY: the buffers' lengths add up to no more than `capacity`.
        _ if !completion.buffers.is_empty() => completion.buffers.each(|buffer| unsafe {
            buffer.copy_from_ring(data);
            data = data.add(buffer.len());
        }),
        // SAFETY: the caller vouches for the rest.
        Some((ledger, number)) if ledger.scatters => unsafe {
            ledger.scatter_to_ranges(number, data, completion.length)
        },
        _ => completion.fail(Cause::Device.into()),
    }
}
