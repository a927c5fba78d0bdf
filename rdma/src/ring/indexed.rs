//! Slots that one [`Producer`] fills by index, and that several consumers empty in any order.
//!
//! Each emptied index goes back to the producer. Values that are never taken are leaked.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Masked;
use super::cell::{Cell, Occupied, TagMask};
use super::sync::{AtomicU32, AtomicU64, Mutex, lock};
use crate::types::util::next_id;

pub(crate) struct Slots<T> {
    cells: Box<[Cell<T>]>,
    /// The first consumer has the first of `returns` to itself, and the others share the second.
    first_consumer: AtomicU64,
    returns: [Returns; 2],
    other_consumers: Mutex<()>,
}

/// Names a consumer. It cannot be cloned, so `&mut` of it is exclusive.
pub(crate) struct ConsumerId(u64);

impl ConsumerId {
    pub fn new() -> Self {
        Self(next_id())
    }
}

/// Indices on their way back to the producer. It has room for them all.
struct Returns {
    indices: Masked<AtomicU32>,
    count: AtomicU32,
}

impl Returns {
    #[inline(always)]
    fn push(&self, index: u32) {
        let count = self.count.load(Relaxed);
        self.indices.at(count).store(index, Relaxed);
        self.count.store(count.wrapping_add(1), Release);
    }
}

/// Makes `indices` slots, of which `depth` may be in use at once.
pub(crate) fn new<T>(indices: u32, depth: u32) -> (Producer<T>, Arc<Slots<T>>) {
    let returns = |()| Returns {
        indices: Masked::new(depth, || AtomicU32::new(0)),
        count: AtomicU32::new(0),
    };
    let slots = Arc::new(Slots {
        cells: (0..indices).map(|_| Cell::vacant()).collect(),
        first_consumer: AtomicU64::new(0),
        returns: [(); 2].map(returns),
        other_consumers: Mutex::new(()),
    });
    let producer = Producer {
        slots: slots.clone(),
        room: depth,
        reclaimed: [0; 2],
    };
    (producer, slots)
}

pub(crate) struct Producer<T> {
    slots: Arc<Slots<T>>,
    room: u32,
    /// How much of each `Returns` has been read.
    reclaimed: [u32; 2],
}

impl<T> Producer<T> {
    /// How many values it takes before indices must be [reclaimed](Self::reclaim).
    #[inline(always)]
    pub fn room(&self) -> u32 {
        self.room
    }

    /// How many indices wait to be reclaimed.
    pub fn returned(&self) -> u32 {
        (self.slots.returns.iter().zip(self.reclaimed))
            .map(|(returns, reclaimed)| returns.count.load(Acquire).wrapping_sub(reclaimed))
            .sum()
    }

    /// Gives `free` each index that has been emptied since the last call, once.
    #[inline(always)]
    pub fn reclaim(&mut self, mut free: impl FnMut(u32)) {
        for (returns, reclaimed) in self.slots.returns.iter().zip(&mut self.reclaimed) {
            let end = returns.count.load(Acquire);
            let start = std::mem::replace(reclaimed, end);
            self.room += end.wrapping_sub(start);
            for index in returns.indices.between(start, end) {
                free(index.load(Relaxed));
            }
        }
    }

    /// # Panics
    /// There is no such index, or it is in use.
    #[inline(always)]
    pub fn put(&mut self, index: u32, tag: u64, value: T) {
        let cell = (self.slots.cells.get(index as usize)).filter(|cell| cell.tag().is_none());
        let cell = cell.expect("the index is free");
        self.room -= 1;
        // SAFETY: the cell is vacant, and the one producer is borrowed.
        unsafe { cell.fill(tag, value) };
    }
}

impl<T> Slots<T> {
    pub fn indices(&self) -> std::ops::Range<u32> {
        0..self.cells.len() as u32
    }

    /// `None` if the slot is vacant, in which case its last consumer has finished with it.
    pub fn tag_at(&self, index: u32) -> Option<u64> {
        self.cells.get(index as usize)?.tag()
    }

    /// Lets `consumer` return indices with no lock, if it is the first to ask.
    pub fn join(&self, consumer: &ConsumerId) {
        let _ = (self.first_consumer).compare_exchange(0, consumer.0, Relaxed, Relaxed);
    }

    /// The value at `index`, if there is one and its tag has none of the bits of `mask`.
    ///
    /// # Safety
    /// No other claim on `index` is made while this one lives.
    #[inline(always)]
    pub unsafe fn claim(&self, index: u32, mask: TagMask) -> Option<Claim<'_, T>> {
        let cell = self.cells.get(index as usize)?;
        Some(Claim {
            // SAFETY: the tag is an occupied cell's, and this is the only claim on it.
            value: unsafe { cell.occupied(cell.tag_matching(0, mask)?) },
            slots: self,
            index,
        })
    }

    #[inline(never)]
    fn return_under_lock(&self, index: u32) {
        let _exclusive = lock(&self.other_consumers);
        self.returns[1].push(index);
    }
}

/// A value that is still in its slot.
pub(crate) struct Claim<'s, T> {
    value: Occupied<'s, T>,
    slots: &'s Slots<T>,
    index: u32,
}

impl<'s, T> Claim<'s, T> {
    #[inline(always)]
    pub fn tag(&self) -> u64 {
        self.value.tag
    }

    #[inline(always)]
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    /// Moves the value out. The producer cannot reuse the index until it is given back.
    #[inline(always)]
    pub fn take(self) -> (T, Emptied<'s, T>) {
        let Self {
            value,
            slots,
            index,
        } = self;
        (value.take(), Emptied { slots, index })
    }
}

/// An index whose value has been taken.
pub(crate) struct Emptied<'s, T> {
    slots: &'s Slots<T>,
    index: u32,
}

impl<T> Emptied<'_, T> {
    #[inline(always)]
    pub fn give_back(self, consumer: &mut ConsumerId) {
        if self.slots.first_consumer.load(Relaxed) == consumer.0 {
            self.slots.returns[0].push(self.index);
        } else {
            self.slots.return_under_lock(self.index);
        }
    }
}
