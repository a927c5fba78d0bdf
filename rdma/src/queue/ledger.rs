//! The record of a queue's outstanding requests: a ring with one producer and one consumer.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use rdma_sys::dma;

use crate::completion::{Completion, Kind};
use crate::memory::Buffers;
use crate::qp::QueuePairId;

/// One outstanding request.
pub(crate) struct Slot {
    pub token: u64,
    pub buffers: Buffers,
    /// How many bytes the device may write; 0 for SEND and WRITE.
    pub length: u32,
    /// What the request's CQE will carry, on a send queue.
    pub counter: u16,
    pub kind: Kind,
}

static_assertions::assert_eq_size!(Slot, [u64; 3]);

impl Slot {
    /// Its completion, as a plain success.
    #[inline(always)]
    pub fn complete(self, queue_pair: QueuePairId) -> Completion {
        let Self {
            token,
            buffers,
            length,
            kind,
            ..
        } = self;
        Completion {
            token,
            queue_pair,
            buffers,
            kind,
            length,
            immediate: None,
            failure: None,
            datagram: None,
        }
    }
}

/// Part of an attached range that a request's payload may have to be copied to.
#[derive(Clone, Copy)]
pub struct Target {
    pub(crate) data: NonNull<u8>,
    pub(crate) length: u32,
}

type Cells<T> = Box<[UnsafeCell<MaybeUninit<T>>]>;

pub(super) fn cells<T>(count: usize) -> Cells<T> {
    std::iter::repeat_with(|| UnsafeCell::new(MaybeUninit::uninit()))
        .take(count)
        .collect()
}

/// Requests are numbered from 0 for ever; those from `tail` to `head` are outstanding.
pub(crate) struct Ledger {
    head: AtomicU64,
    tail: AtomicU64,
    slots: Cells<Slot>,
    mask: u64,
    pub depth: u64,
    /// `head` at the latest reset, where the device's counters start again.
    origin: AtomicU64,
    /// Resets whose notice the consumer has yet to reach.
    pending_resets: AtomicU32,
    pub segments: u16,
    pub counter_mask: u16,
    /// The device may leave a payload for the CPU to copy.
    pub scatters: bool,
    /// `segments` to a slot. Only attached ranges need it, so the first of those allocates it.
    targets: OnceLock<Cells<Target>>,
}

// SAFETY: slots are `Send`. A slot is the producer's until `head` passes it, then the consumer's
// until `tail` does, and each hand-over is a release and an acquire.
unsafe impl Send for Ledger {}
// SAFETY: as above.
unsafe impl Sync for Ledger {}

impl Ledger {
    pub fn new(depth: u32, segments: u32, counter_mask: u16, scatters: bool) -> Self {
        let count = depth.next_power_of_two();
        Self {
            head: AtomicU64::new(0),
            tail: AtomicU64::new(0),
            slots: cells(count as usize),
            mask: u64::from(count - 1),
            depth: depth.into(),
            origin: AtomicU64::new(0),
            pending_resets: AtomicU32::new(0),
            segments: segments as u16,
            counter_mask,
            scatters,
            targets: OnceLock::new(),
        }
    }

    #[inline(always)]
    pub fn head(&self) -> u64 {
        self.head.load(Ordering::Acquire)
    }

    #[inline(always)]
    pub fn tail(&self) -> u64 {
        self.tail.load(Ordering::Acquire)
    }

    /// Exact for the producer's purposes: it can only fall.
    #[inline]
    pub fn outstanding(&self) -> u64 {
        let tail = self.tail();
        self.head() - tail
    }

    #[inline(always)]
    pub fn index(&self, number: u64) -> usize {
        (number & self.mask) as usize
    }

    #[inline]
    pub fn room(&self) -> usize {
        (self.depth - self.outstanding()) as usize
    }

    #[inline(always)]
    fn cell(&self, number: u64) -> *mut Slot {
        // SAFETY: the mask is one less than the number of slots.
        unsafe { self.slots.get_unchecked(self.index(number)) }
            .get()
            .cast()
    }

    /// # Safety
    /// The caller is the producer, `head` is the head, and fewer than `depth` are outstanding.
    #[inline(always)]
    pub unsafe fn push(&self, head: u64, slot: Slot) {
        // SAFETY: the slot is vacant, so the consumer does not look at it.
        unsafe { self.cell(head).write(slot) };
        self.head.store(head + 1, Ordering::Release);
    }

    /// # Safety
    /// The caller is the consumer, and `number` stays outstanding while the reference lives.
    #[inline(always)]
    pub unsafe fn peek(&self, number: u64) -> &Slot {
        // SAFETY: an outstanding slot is initialised, and the producer leaves it alone.
        unsafe { &*self.cell(number) }
    }

    /// Moves the oldest slot out. The producer cannot reuse it until [`retire`](Self::retire).
    ///
    /// # Safety
    /// The caller is the consumer, `tail` is the tail and is outstanding, the device is done with
    /// its memory, and `retire` follows with nothing between that can panic.
    #[inline(always)]
    pub unsafe fn take(&self, tail: u64) -> Slot {
        // SAFETY: the slot is initialised, and `retire` keeps it from being read again.
        unsafe { self.cell(tail).read() }
    }

    /// # Safety
    /// It follows [`take`](Self::take) of the same number.
    #[inline(always)]
    pub unsafe fn retire(&self, tail: u64) {
        self.tail.store(tail + 1, Ordering::Release);
    }

    /// Records that the device has forgotten every request so far. With `noticed`, the consumer
    /// will call [`finish_reset`](Self::finish_reset) once it is past the old CQEs.
    pub fn start_reset(&self, noticed: bool) {
        self.origin.store(self.head(), Ordering::Release);
        self.pending_resets
            .fetch_add(noticed.into(), Ordering::Release);
    }

    pub fn finish_reset(&self) {
        self.pending_resets.fetch_sub(1, Ordering::Release);
    }

    /// Whether the CQEs now being consumed predate a reset.
    pub fn is_stale(&self) -> bool {
        self.pending_resets.load(Ordering::Acquire) != 0
    }

    pub fn origin(&self) -> u64 {
        self.origin.load(Ordering::Acquire)
    }

    /// The end of the requests that the CQE now being consumed can be for.
    pub fn limit(&self) -> u64 {
        // The head first: if it counts a request posted after a reset, that reset is seen too.
        let head = self.head();
        if self.is_stale() { self.origin() } else { head }
    }

    /// The outstanding request, before `limit`, whose CQE carries `counter`.
    ///
    /// # Safety
    /// The caller is the consumer, and `limit` is not past the head.
    #[inline]
    pub unsafe fn find(&self, limit: u64, counter: u16) -> Option<u64> {
        let tail = self.tail();
        // SAFETY: it is asked only about numbers from `tail` to `limit`.
        let distance =
            |number| counter.wrapping_sub(unsafe { self.peek(number) }.counter) & self.counter_mask;
        if tail >= limit {
            return None;
        }
        // Right at once unless some WQEs take several blocks.
        let guess = tail + u64::from(distance(tail));
        if guess < limit && distance(guess) == 0 {
            return Some(guess);
        }
        (tail..limit).find(|&number| distance(number) == 0)
    }

    pub fn prepare_for_ranges(&self) {
        if self.scatters {
            self.targets
                .get_or_init(|| cells(self.slots.len() * usize::from(self.segments)));
        }
    }

    fn targets_of(&self, number: u64) -> &[UnsafeCell<MaybeUninit<Target>>] {
        let width = usize::from(self.segments);
        self.targets
            .get()
            .map_or(&[], |all| &all[self.index(number) * width..][..width])
    }

    /// # Safety
    /// As for [`push`](Self::push), which follows.
    #[inline]
    pub unsafe fn set_targets(&self, head: u64, targets: &[Target]) {
        for (cell, target) in self.targets_of(head).iter().zip(targets) {
            // SAFETY: the slot is vacant, so the consumer does not look at its targets.
            unsafe { cell.get().write(MaybeUninit::new(*target)) };
        }
    }

    /// Copies a payload to the ranges of a request that has no buffers.
    ///
    /// # Safety
    /// The caller is the consumer and has not retired `number`, `scatters` holds, `length` is
    /// within the slot's, and that many bytes are readable at `source`.
    pub unsafe fn scatter_to_ranges(&self, number: u64, mut source: NonNull<u8>, mut length: u32) {
        for cell in self.targets_of(number) {
            if length == 0 {
                break;
            }
            // SAFETY: the targets that were set add up to the slot's length, so this is one of
            // them. Its region stays attached while the request is outstanding, and is never
            // referenced.
            unsafe {
                let target = (*cell.get()).assume_init();
                let part = length.min(target.length);
                dma::copy(target.data.as_ptr(), source.as_ptr(), part as usize);
                source = source.add(part as usize);
                length -= part;
            }
        }
    }
}

impl Drop for Ledger {
    /// A queue pair that the kernel would not destroy leaks its ledgers, so the device is done.
    fn drop(&mut self) {
        for number in self.tail()..self.head() {
            // SAFETY: an outstanding slot is initialised, and nobody else is left.
            unsafe { self.cell(number).drop_in_place() };
        }
    }
}
