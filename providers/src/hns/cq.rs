//! The completion queue: a ring with no spare entry, whose owner bits flip on each lap.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rdma_sys::abi::hns;
use rdma_sys::{Errno, Pages, barrier};
use zerocopy::IntoBytes;

use super::context::{Context, agree};
use super::cqe::{Words, decode, quick};
use super::layout::{MIN_ENTRIES, cqe, doorbell};
use super::ring::{Index, Place, Register, area_bytes};
use crate::Error;
use crate::completion::{CompletionProbe, CompletionRing, Cqe, Entry, POSITION_MASK, Quick};
use crate::dispatch::AnyCompletionRing;
use crate::driver::{CompletionSpec, NewCompletionQueue};
use crate::memory::{pinning, ring_pages};

/// The sequence number of the first arming, and of every doorbell that only gives a position.
const FIRST_SEQUENCE: u32 = 1;

pub struct CompletionQueue {
    next: Place,
    /// Reaching this takes `advance` out of line: the ring's last CQE, or its first if every CQE needs
    /// a doorbell.
    detour: Place,
    /// The owner bit of the previous lap's CQEs.
    stale: u32,
    ring: Ring,
    number: u32,
    sequence: u32,
    arming: Register,
    /// Present if the device does not read the record.
    consuming: Option<Register>,
}

/// What the consumer and the probe both see.
#[derive(Clone)]
struct Ring {
    stride: usize,
    /// Kept up to date even if only the probe reads it.
    record: Index,
    entries: u32,
    pages: Arc<Pages>,
}

pub(super) fn create(
    context: &Context,
    spec: &CompletionSpec,
) -> Result<NewCompletionQueue, Error> {
    let entries = spec.entries.max(MIN_ENTRIES).next_power_of_two();
    let stride = context.cqe_bytes;
    let pages = ring_pages(area_bytes(entries, stride))?;
    let record = context.records.take()?;
    let request = hns::CreateCq {
        buf_addr: pages.address(),
        db_addr: record.address(),
        cqe_size: stride as u32,
        reserved: 0,
    };
    let mut response = hns::CreateCqResp::default();
    // SAFETY: the object keeps the pages and the record.
    let (object, mask) = unsafe {
        context.verbs.create_cq(
            &spec.command(entries),
            request.as_bytes(),
            response.as_mut_bytes(),
        )
    }
    .map_err(pinning(pages.len()))?;
    object.keep(pages.clone());
    object.keep(record.clone());
    agree("completions", entries, mask.wrapping_add(1))?;

    let ring = Ring {
        stride,
        record: Index::new(record),
        entries,
        pages,
    };
    let consuming = context.register_unless(response.cap_flags & hns::cq_flag::RECORD_DB != 0)?;
    let queue = CompletionQueue {
        next: ring.slot(0),
        detour: if consuming.is_some() {
            ring.slot(0)
        } else {
            ring.slot(entries - 1)
        },
        stale: 0,
        ring: ring.clone(),
        number: response.cqn as u32,
        sequence: FIRST_SEQUENCE,
        arming: Register::of_context(&context.verbs)?,
        consuming,
    };
    Ok(NewCompletionQueue {
        object,
        capacity: entries,
        ring: AnyCompletionRing::Hns(queue),
        probe: Box::new(ring),
    })
}

impl Ring {
    fn slot(&self, position: u32) -> Place {
        Place::in_pages(
            &self.pages,
            (position & (self.entries - 1)) as usize * self.stride,
        )
    }
}

impl CompletionProbe for Ring {
    fn consumed(&self) -> u32 {
        self.record.word().load(Acquire)
    }

    fn is_written(&self, position: u32) -> bool {
        // SAFETY: a CQE is aligned, and `self` keeps the pages.
        let first = unsafe { self.slot(position).shared() }.load(Acquire);
        (cqe::OWNER.of(first) != 0) == (position & self.entries == 0)
    }
}

impl CompletionQueue {
    /// The next CQE, with the word that holds its owner bit.
    #[inline(always)]
    fn peek_first_word(&self) -> Option<(Cqe, u32)> {
        let next = self.next;
        // SAFETY: `next` is a CQE of the ring.
        let first = unsafe { next.shared() }.load(Relaxed);
        if (first ^ self.stale) & cqe::OWNER.mask() == 0 {
            return None;
        }
        barrier::after_owner_bit();
        Some((Cqe(next.0), first))
    }

    /// # Safety
    /// `cqe` has been peeked, with no `advance` since.
    #[inline(always)]
    unsafe fn quick_after(&self, cqe: Cqe, first: u32) -> Quick {
        // SAFETY: the device leaves a CQE alone until the ring advances past it, and the tail is
        // the rest of its slot.
        let (words, tail) = unsafe { (cqe.0.cast::<Words>().as_ref(), cqe.0.add(cqe::BYTES)) };
        quick(first, words, tail, &self.ring.stride)
    }

    #[cold]
    #[inline(never)]
    fn advance_with_detour(&mut self) {
        let position = (self.position() + 1) & POSITION_MASK;
        self.next = self.ring.slot(position);
        if position & (self.ring.entries - 1) == 0 {
            self.stale ^= cqe::OWNER.mask();
        }
        self.ring.record.word().store(position, Release);
        if let Some(register) = &self.consuming {
            register.ring(self.doorbell(doorbell::CONSUMED, position, FIRST_SEQUENCE));
        }
    }

    fn doorbell(&self, command: u32, position: u32, sequence: u32) -> u64 {
        doorbell::naming(command, self.number)
            | doorbell::CONSUMER.pair_with(position)
            | doorbell::SEQUENCE.pair_with(sequence)
    }
}

// SAFETY: it reports the device's CQEs as they are, in order, and the device completes each
// queue in order.
unsafe impl CompletionRing for CompletionQueue {
    #[inline(always)]
    fn peek(&mut self) -> Option<Cqe> {
        self.peek_first_word().map(|(cqe, _)| cqe)
    }

    #[inline(always)]
    unsafe fn quick(&self, cqe: Cqe) -> Quick {
        // SAFETY: the CQE is the peeked one, which starts with that word.
        unsafe { self.quick_after(cqe, cqe.0.cast().read()) }
    }

    #[inline(always)]
    fn peek_quick(&mut self) -> Quick {
        match self.peek_first_word() {
            // SAFETY: it was just peeked.
            Some((cqe, first)) => unsafe { self.quick_after(cqe, first) },
            None => Quick::Empty,
        }
    }

    #[inline(always)]
    unsafe fn decode(&self, cqe: Cqe) -> Option<Entry> {
        // SAFETY: as in `quick_after`.
        let (words, tail) = unsafe { (cqe.0.cast::<Words>().as_ref(), cqe.0.add(cqe::BYTES)) };
        Some(decode(words, tail, (self.ring.stride - cqe::BYTES) as u32))
    }

    #[inline(always)]
    fn advance(&mut self) {
        barrier::before_consumer_index();
        if self.next >= self.detour {
            return self.advance_with_detour();
        }
        // SAFETY: `next` is a CQE of the ring, and not its last.
        self.next = unsafe { self.next.add(self.ring.stride) };
        // The ring's size divides 2^24, so the position can only overflow at its end.
        let record = self.ring.record.word();
        record.store(record.load(Relaxed) + 1, Release);
    }

    /// Only this writes the record.
    #[inline(always)]
    fn position(&self) -> u32 {
        self.ring.record.word().load(Relaxed)
    }

    fn arm(&mut self, solicited_only: bool) -> Result<(), Errno> {
        // Here the position counts two laps.
        let position = self.position() & (2 * self.ring.entries - 1);
        let doorbell = self.doorbell(doorbell::ARM, position, self.sequence);
        self.arming
            .ring(doorbell | doorbell::SOLICITED_ONLY.pair_with(solicited_only.into()));
        Ok(())
    }

    fn event_read(&mut self) {
        self.sequence = self.sequence.wrapping_add(1);
    }
}
