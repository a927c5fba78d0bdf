//! The slots of a shared receive queue, which complete in any order and on any completion queue.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use rdma_sys::{Errno, Object};

use super::ledger::Slot;
use super::prefixes::Prefixes;
use crate::memory::domain::ProtectionDomain;
use crate::types::util::lock;

pub(crate) struct SharedSlots {
    pub id: u64,
    pub depth: u32,
    pub segments: u32,
    /// By WQE index, as are the prefixes.
    places: Box<[Place]>,
    pub prefixes: ManuallyDrop<Option<Box<Prefixes>>>,
    /// The first completion queue to serve it returns indices with no lock; any others share one.
    first_consumer: AtomicU64,
    pub(super) returns: [Returns; 2],
    other_consumers: Mutex<()>,
    pub object: Object,
    pub domain: ProtectionDomain,
}

struct Place {
    slot: UnsafeCell<MaybeUninit<Slot>>,
    is_outstanding: AtomicBool,
}

// SAFETY: slots are `Send`. A slot passes to a consumer with a release and an acquire of its flag,
// and back with those of a `Returns` ring. The device names a WQE in one CQE only, so two
// completion queues never take the same slot.
unsafe impl Send for SharedSlots {}
// SAFETY: as above.
unsafe impl Sync for SharedSlots {}

/// The index of a slot that was taken and not yet given back.
pub(crate) struct Receipt(u32);

/// Completed receives on their way back to the producer. It holds them all, so it never fills.
pub(super) struct Returns {
    indices: Box<[AtomicU32]>,
    count: AtomicU32,
}

impl Returns {
    fn new(depth: u32) -> Self {
        Self {
            indices: (0..depth.next_power_of_two())
                .map(|_| AtomicU32::new(0))
                .collect(),
            count: AtomicU32::new(0),
        }
    }

    #[inline(always)]
    fn entry(&self, number: u32) -> &AtomicU32 {
        // SAFETY: the length is a power of two.
        unsafe {
            self.indices
                .get_unchecked(number as usize & (self.indices.len() - 1))
        }
    }

    #[inline(always)]
    fn push(&self, index: u32) {
        let count = self.count.load(Ordering::Relaxed);
        self.entry(count).store(index, Ordering::Relaxed);
        self.count.store(count.wrapping_add(1), Ordering::Release);
    }

    /// How many have ever been returned.
    #[inline(always)]
    pub fn count(&self) -> u32 {
        self.count.load(Ordering::Acquire)
    }

    #[inline(always)]
    pub fn get(&self, number: u32) -> u32 {
        self.entry(number).load(Ordering::Relaxed)
    }
}

impl SharedSlots {
    pub fn new(
        id: u64,
        (depth, segments, indices): (u32, u32, u32),
        prefixes: Option<Box<Prefixes>>,
        object: Object,
        domain: ProtectionDomain,
    ) -> Self {
        let vacant = |_| Place {
            slot: UnsafeCell::new(MaybeUninit::uninit()),
            is_outstanding: AtomicBool::new(false),
        };
        Self {
            id,
            depth,
            segments,
            places: (0..indices).map(vacant).collect(),
            prefixes: ManuallyDrop::new(prefixes),
            first_consumer: AtomicU64::new(0),
            returns: [Returns::new(depth), Returns::new(depth)],
            other_consumers: Mutex::new(()),
            object,
            domain,
        }
    }

    pub fn add_consumer(&self, completion_queue: u64) {
        let _ = self.first_consumer.compare_exchange(
            0,
            completion_queue,
            Ordering::Relaxed,
            Ordering::Relaxed,
        );
    }

    /// # Safety
    /// The caller is the producer, and the ring has just handed out `index`.
    #[inline(always)]
    pub(super) unsafe fn put(&self, index: u32, slot: Slot) {
        let place = &self.places[index as usize];
        // SAFETY: the ring hands out only indices that a consumer has returned, so it is vacant.
        unsafe { place.slot.get().write(MaybeUninit::new(slot)) };
        place.is_outstanding.store(true, Ordering::Release);
    }

    /// Takes the receive that a CQE names, if it is outstanding.
    ///
    /// # Safety
    /// The caller is a consumer, and has a CQE that names `index`.
    #[inline(always)]
    pub unsafe fn take(&self, index: u32) -> Option<(Slot, Receipt)> {
        // SAFETY: the conditions are the same.
        unsafe { self.take_if(index, |_| true) }
    }

    /// # Safety
    /// As for [`take`](Self::take).
    #[inline(always)]
    pub unsafe fn take_if(
        &self,
        index: u32,
        suits: impl FnOnce(&Slot) -> bool,
    ) -> Option<(Slot, Receipt)> {
        let place = self
            .places
            .get(index as usize)
            .filter(|place| place.is_outstanding.load(Ordering::Acquire))?;
        // SAFETY: the slot is outstanding, and the CQE makes it this consumer's.
        let slot = unsafe { (*place.slot.get()).assume_init_ref() };
        suits(slot).then(|| {
            place.is_outstanding.store(false, Ordering::Relaxed);
            // SAFETY: the flag keeps it from being read again.
            (unsafe { std::ptr::read(slot) }, Receipt(index))
        })
    }

    /// Lets the producer reuse a slot and its prefix, once its CQE is consumed.
    #[inline(always)]
    pub fn give_back(&self, completion_queue: u64, Receipt(index): Receipt) {
        if self.first_consumer.load(Ordering::Relaxed) == completion_queue {
            self.returns[0].push(index);
        } else {
            self.give_back_in_turn(index);
        }
    }

    #[inline(never)]
    fn give_back_in_turn(&self, index: u32) {
        let _exclusive = lock(&self.other_consumers);
        self.returns[1].push(index);
    }

    /// Destroys the queue, and takes every outstanding receive.
    pub fn destroy(&mut self) -> Result<Vec<Slot>, Errno> {
        self.object.destroy()?;
        *self.prefixes = None;
        // SAFETY: the device has let go of every slot, and no other consumer is left.
        let outstanding =
            (0..self.places.len() as u32).filter_map(|index| unsafe { self.take(index) });
        Ok(outstanding.map(|(slot, _)| slot).collect())
    }
}

impl Drop for SharedSlots {
    fn drop(&mut self) {
        // If the kernel refuses, the buffers and the prefixes leak.
        let _ = self.destroy();
    }
}
