//! Polling's long way: notices, errors, and every CQE that the short way leaves.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::{Ordering, fence};

use rdma_providers::completion::{CompletionRing, Failure as ErrorCqe, Scattered, Side, Success};

use super::arrival::{receive, scatter};
use super::consumer::Desk;
use crate::datapath::inbox::{Due, Event, Notice};
use crate::datapath::pair::Pair;
use crate::datapath::shared::SharedSlots;
use crate::work::completion::{Cause, Failure, Kind};

impl Desk {
    /// Stages the next completion, if there is one.
    #[inline(never)]
    pub(super) fn stage_next(&mut self, ring: &mut (impl CompletionRing + ?Sized)) {
        while self.step(ring) {
            self.staged
                .take_if(|completion| completion.kind == Kind::Flush);
            if self.staged.is_some() {
                break;
            }
        }
    }

    /// Makes some progress, which may stage a completion. False if there is none to make.
    #[inline(always)]
    fn step(&mut self, ring: &mut (impl CompletionRing + ?Sized)) -> bool {
        if self.run.is_some() {
            self.staged = self.next_of_run();
            return true;
        }
        let cqe = ring.peek();
        if self.shared.inbox.wants_attention()
            && let Some(progress) = self.attend(ring, cqe.is_none())
        {
            return progress;
        }
        let Some(cqe) = cqe else { return false };
        // SAFETY: it was just peeked.
        let entry = unsafe { ring.decode(cqe) };
        let Some((entry, pair)) =
            entry.and_then(|entry| Some((entry, self.table.find(entry.queue, entry.side)?)))
        else {
            ring.advance();
            return true;
        };
        // SAFETY: the table keeps the pair, and only `heed` removes any.
        let pair = unsafe { pair.as_ref() };
        let result = entry
            .result
            .map_err(|error| failure_of(pair, entry.side, error));
        match (entry.side, &pair.shared) {
            (Side::Send, _) => self.take_send(ring, pair, entry.counter as u16, result),
            (Side::Receive, Some(shared)) => {
                self.take_shared_receive(ring, pair, shared, entry.counter, result)
            }
            (Side::Receive, None) => self.take_receive(ring, pair, result),
        }
        true
    }

    /// Does what the inbox asks for, as [`step`](Self::step) does; `None` if the ring comes first.
    #[cold]
    #[inline(never)]
    fn attend(
        &mut self,
        ring: &mut (impl CompletionRing + ?Sized),
        is_empty: bool,
    ) -> Option<bool> {
        match self.shared.inbox.due(ring.position()) {
            Due::Notice(notice) => self.heed(notice),
            // The device's last CQE came after the caller had looked.
            Due::DeviceGone if is_empty && ring.peek().is_some() => {}
            Due::DeviceGone if is_empty => {
                let busy = self
                    .table
                    .queues()
                    .find(|(pair, side)| pair.ledger(*side).outstanding() > 0);
                let Some((pair, side)) = busy.map(|(pair, side)| (pair.clone(), side)) else {
                    return Some(false);
                };
                // SAFETY: the device is gone, so it touches no memory.
                unsafe { self.cancel_oldest(&pair, side, Cause::DeviceGone) };
            }
            Due::DeviceGone | Due::Nothing => return None,
        }
        Some(true)
    }

    fn heed(&mut self, Notice { pair, side, event }: Notice) {
        let Event::Closed { end, last, .. } = event else {
            return self.table.insert(pair, side);
        };
        if pair.ledger(side).tail() < end {
            // SAFETY: the kernel has reset or destroyed the queue since that request was posted.
            return unsafe { self.cancel_oldest(&pair, side, Cause::Cancelled) };
        }
        match last {
            Some(_) => self.table.remove(pair.queue, side),
            None => pair.ledger(side).finish_reset(),
        }
        self.shared.inbox.finish();
    }

    /// # Safety
    /// A request is outstanding, and the device has let go of it.
    unsafe fn cancel_oldest(&mut self, pair: &Pair, side: Side, cause: Cause) {
        let (ledger, tail) = (pair.ledger(side), pair.ledger(side).tail());
        // SAFETY: this is the consumer, and the caller vouches for the rest.
        for slot in unsafe { ledger.drain(tail, 1) } {
            self.staged
                .insert(slot.complete(pair.id))
                .fail(cause.into());
        }
    }

    #[inline(always)]
    fn take_send(
        &mut self,
        ring: &mut (impl CompletionRing + ?Sized),
        pair: &Pair,
        counter: u16,
        result: Result<Success, Failure>,
    ) {
        let (ledger, tail) = (&pair.send, pair.send.tail());
        // SAFETY: this is the consumer, and the limit is never past the head.
        let Some(number) = (unsafe { ledger.find_between(tail, ledger.limit(), counter) }) else {
            return ring.advance();
        };
        // A flush says nothing of the requests before it, so they are not called successful.
        let is_flush = matches!(result, Err(failure) if failure.cause == Cause::Flushed);
        if number > tail && !is_flush {
            // The CQE stays in the ring, for its own request.
            (self.run, self.run_end) = (Some(NonNull::from(pair)), number);
            return;
        }
        // SAFETY: the CQE covers the slot, and `retire` follows.
        let completion = self
            .staged
            .insert(unsafe { ledger.take(tail) }.complete(pair.id));
        match result {
            Err(failure) => completion.fail(failure),
            // Only READs and atomics have a length.
            Ok(Success {
                scattered: Some(Scattered::Cqe { data, capacity }),
                ..
            }) if completion.length > 0 => {
                // SAFETY: the CQE is still ours, and the request is not retired.
                unsafe { scatter(completion, Some((ledger, tail)), data, capacity) };
            }
            Ok(_) => {}
        }
        if number == tail {
            ring.advance();
        }
        // SAFETY: it was taken above.
        unsafe { ledger.retire(tail) };
    }

    #[inline(always)]
    fn take_receive(
        &mut self,
        ring: &mut (impl CompletionRing + ?Sized),
        pair: &Pair,
        result: Result<Success, Failure>,
    ) {
        let (ledger, tail) = (&pair.recv, pair.recv.tail());
        if tail >= ledger.limit() {
            return ring.advance();
        }
        // SAFETY: receives complete in order, so the CQE covers the slot, and `retire` follows.
        let completion = self
            .staged
            .insert(unsafe { ledger.take(tail) }.complete(pair.id));
        let prefix = pair
            .prefixes
            .as_deref()
            .map(|prefixes| (prefixes, ledger.index(tail)));
        match (
            receive(completion, pair, result, prefix),
            &pair.inline_receives,
        ) {
            // SAFETY: the CQE is still ours, and the request is not retired.
            (Some(Scattered::Cqe { data, capacity }), _) => unsafe {
                scatter(completion, Some((ledger, tail)), data, capacity)
            },
            (Some(Scattered::ReceiveWqe), Some(wqes)) => {
                if !ledger.is_stale() {
                    let (data, capacity) = wqes.payload(tail.wrapping_sub(ledger.origin()) as u32);
                    // SAFETY: the pair keeps the ring, and the request is not retired.
                    unsafe { scatter(completion, Some((ledger, tail)), data, capacity) };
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
        ring.advance();
        // SAFETY: it was taken above.
        unsafe { ledger.retire(tail) };
    }

    #[inline(always)]
    fn take_shared_receive(
        &mut self,
        ring: &mut (impl CompletionRing + ?Sized),
        pair: &Pair,
        shared: &SharedSlots,
        index: u32,
        result: Result<Success, Failure>,
    ) {
        // SAFETY: this is the consumer, and the CQE names the index.
        let Some((slot, receipt)) = (unsafe { shared.take(index) }) else {
            return ring.advance();
        };
        let completion = self.staged.insert(slot.complete(pair.id));
        let prefix = shared
            .prefixes
            .as_deref()
            .map(|prefixes| (prefixes, index as usize));
        match receive(completion, pair, result, prefix) {
            // SAFETY: the CQE is still ours.
            Some(Scattered::Cqe { data, capacity }) => unsafe {
                scatter(completion, None, data, capacity)
            },
            Some(Scattered::ReceiveWqe) => completion.fail(Cause::Device.into()),
            None => {}
        }
        ring.advance();
        shared.give_back(self.shared.id, receipt);
    }
}

#[cold]
fn failure_of(pair: &Pair, side: Side, error: ErrorCqe) -> Failure {
    let cause = Cause::from_status(error.status);
    Failure {
        cause,
        first_cause: pair.note_error_cqe(side, cause),
        vendor_code: error.vendor_code,
    }
}
