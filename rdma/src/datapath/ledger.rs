//! The record of a queue's outstanding requests: a ring with one producer and one consumer.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::Ordering;

use rdma_sys::dma;

use super::slot::CounterMask;
pub(crate) use super::slot::Slot;
use super::sync::{AtomicU32, AtomicU64, SlotWatch};
use crate::work::request::PostErrorKind;

/// Vacant slots from the head on, which the producer may fill with no look at the consumer.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    next: *mut Slot,
    end: *mut Slot,
}

// SAFETY: only a ledger's producer has one, and uses it only through `&mut` with that ledger.
unsafe impl Send for Window {}
// SAFETY: as above.
unsafe impl Sync for Window {}

impl Window {
    pub const CLOSED: Self = Self {
        next: std::ptr::null_mut(),
        end: std::ptr::null_mut(),
    };

    #[inline(always)]
    pub fn is_closed(&self) -> bool {
        self.next == self.end
    }

    /// Catches up with a copy of itself that has been given slots.
    #[inline(always)]
    pub fn follow(&mut self, copy: Self) {
        self.next = copy.next;
    }

    /// It stays closed if the ledger is full.
    #[cold]
    #[inline(never)]
    pub fn reopen(&mut self, ledger: &Ledger) {
        *self = ledger.window(u64::MAX);
    }
}

/// Part of an attached range that a request's payload may have to be copied to.
#[derive(Clone, Copy)]
pub struct Target {
    pub(crate) data: NonNull<u8>,
    pub(crate) length: u32,
}

type Cells<T> = Box<[UnsafeCell<MaybeUninit<T>>]>;

fn cells<T>(count: usize) -> Cells<T> {
    std::iter::repeat_with(|| UnsafeCell::new(MaybeUninit::uninit()))
        .take(count)
        .collect()
}

/// Requests are numbered from 0 for ever; those from `tail` to `head` are outstanding.
pub(crate) struct Ledger {
    head: AtomicU64,
    tail: AtomicU64,
    slots: Cells<Slot>,
    watch: SlotWatch,
    mask: u64,
    depth: u32,
    /// `head` at the latest reset, where the device's counters start again.
    origin: AtomicU64,
    /// Resets whose notice the consumer has yet to reach.
    pending_resets: AtomicU32,
    pub segments: u16,
    pub counter_mask: CounterMask,
    /// The device may leave a payload for the CPU to copy.
    pub scatters: bool,
    /// `segments` to a slot. Only attached ranges need it, so the first of those allocates it.
    /// The box keeps every other ledger small.
    targets: OnceLock<Box<Cells<Target>>>,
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
            watch: SlotWatch::new(count as usize),
            mask: u64::from(count - 1),
            depth,
            origin: AtomicU64::new(0),
            pending_resets: AtomicU32::new(0),
            segments: segments as u16,
            counter_mask: CounterMask::new(counter_mask),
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

    #[inline(always)]
    pub fn depth(&self) -> u64 {
        self.depth.into()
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
        (self.depth() - self.outstanding()) as usize
    }

    #[inline(always)]
    fn cell(&self, number: u64) -> *mut Slot {
        // SAFETY: the mask is one less than the number of slots.
        UnsafeCell::raw_get(unsafe { self.slots.as_ptr().add(self.index(number)) }).cast()
    }

    /// How many slots there are from that of request `number` to the last.
    #[inline(always)]
    pub fn before_wrap(&self, number: u64) -> u64 {
        (!number & self.mask) + 1
    }

    pub fn check_room(&self) -> Result<(), PostErrorKind> {
        if self.room() == 0 {
            Err(PostErrorKind::QueueFull {
                depth: self.depth as usize,
            })
        } else {
            Ok(())
        }
    }

    /// Up to `most` vacant slots; at least one unless it is full.
    #[inline(always)]
    pub fn window(&self, most: u64) -> Window {
        self.window_at(self.head(), most)
    }

    /// The same, for a caller that knows the head.
    #[inline(always)]
    pub fn window_at(&self, head: u64, most: u64) -> Window {
        let count = (self.depth() - (head - self.tail()))
            .min(self.before_wrap(head))
            .min(most);
        let next = self.cell(head);
        Window {
            next,
            end: next.wrapping_add(count as usize),
        }
    }

    /// # Safety
    /// The caller is the producer, `head` is the head, and `window` is open and has been given
    /// every slot since this ledger made it.
    #[inline(always)]
    pub unsafe fn push(&self, window: &mut Window, head: u64, slot: Slot) {
        let vacant = window.next;
        debug_assert!(!window.is_closed() && vacant == self.cell(head) && head == self.head());
        window.next = vacant.wrapping_add(1);
        self.watch.touch(self.index(head));
        // SAFETY: the slot is vacant, so the consumer does not look at it.
        unsafe { vacant.write(slot) };
        self.head.store(head + 1, Ordering::Release);
    }

    /// # Safety
    /// The caller is the consumer, and `number` stays outstanding while the reference lives.
    #[inline(always)]
    pub unsafe fn peek(&self, number: u64) -> &Slot {
        self.watch.touch(self.index(number));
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
        self.watch.touch(self.index(tail));
        self.tail.store(tail + 1, Ordering::Release);
    }

    /// Takes and retires each of the `count` oldest requests, as it is reached.
    ///
    /// # Safety
    /// The caller is the consumer, `tail` is the tail, those requests are outstanding and come
    /// [before the wrap](Self::before_wrap), and the device is done with their memory.
    #[inline(always)]
    pub unsafe fn drain(&self, tail: u64, count: u64) -> impl Iterator<Item = Slot> {
        // SAFETY: outstanding slots are initialised, and these lie side by side.
        let slots = unsafe {
            std::slice::from_raw_parts(self.cell(tail).cast::<UnsafeCell<Slot>>(), count as usize)
        };
        // SAFETY: `retire` keeps each from being read again.
        slots.iter().map(|cell| unsafe {
            let slot = cell.get().read();
            self.retire(self.tail.load(Ordering::Relaxed));
            slot
        })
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
    #[inline]
    pub fn is_stale(&self) -> bool {
        self.pending_resets.load(Ordering::Acquire) != 0
    }

    #[inline]
    pub fn origin(&self) -> u64 {
        self.origin.load(Ordering::Acquire)
    }

    /// The end of the requests that the CQE now being consumed can be for.
    #[inline]
    pub fn limit(&self) -> u64 {
        // The head first: if it counts a request posted after a reset, that reset is seen too.
        let head = self.head();
        if self.is_stale() { self.origin() } else { head }
    }

    /// The outstanding request, before `limit`, whose CQE carries `counter`.
    ///
    /// # Safety
    /// The caller is the consumer, `tail` is the tail, and `limit` is not past the head.
    #[inline(never)]
    pub unsafe fn find_between(&self, tail: u64, limit: u64, counter: u16) -> Option<u64> {
        let distance = |number| {
            // SAFETY: it is asked only about numbers from `tail` to `limit`.
            let slot = unsafe { self.peek(number) };
            counter.wrapping_sub(slot.counter()) & self.counter_mask.bits()
        };
        if tail >= limit {
            return None;
        }
        // Right at once unless some WQEs take several blocks. Counters start again at a reset, after
        // which only the first match is the CQE's own. A reset that `limit` counts is seen here.
        let guess = tail + u64::from(distance(tail));
        if guess < limit && distance(guess) == 0 && !self.is_stale() {
            return Some(guess);
        }
        (tail..limit).find(|&number| distance(number) == 0)
    }

    pub fn prepare_for_ranges(&self) {
        if self.scatters {
            self.targets
                .get_or_init(|| Box::new(cells(self.slots.len() * usize::from(self.segments))));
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
