//! The slots of a shared receive queue, which complete in any order and on any completion queue.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use rdma_providers::dispatch::AnySharedRing;
use rdma_providers::with_ring;
use rdma_providers::work::{MAX_SEGMENT_LENGTH, Segment, SharedRing};
use rdma_sys::Object;

use super::ledger::{Slot, cells};
use super::prefixes::Prefixes;
use crate::completion::{Kind, PREFIX_BYTES};
use crate::domain::ProtectionDomain;
use crate::request::local::{Extent, List, Local, Scope};
use crate::request::{PostError, PostErrorKind};
use crate::util::lock;

/// A slot's state is this, or the number of its prefix.
const VACANT: u32 = u32::MAX;

pub(crate) struct SharedSlots {
    pub id: u64,
    pub depth: u32,
    pub segments: u32,
    /// By WQE index.
    slots: Box<[UnsafeCell<MaybeUninit<Slot>>]>,
    states: Box<[AtomicU32]>,
    prefixes: ManuallyDrop<Option<Box<Prefixes>>>,
    /// The first completion queue to serve it returns indices with no lock; any others share one.
    first_consumer: OnceLock<u64>,
    returns: [Returns; 2],
    other_consumers: Mutex<()>,
    pub object: Object,
    pub domain: ProtectionDomain,
}

// SAFETY: slots are `Send`. A slot passes to a consumer with a release and an acquire of its state,
// and back with those of a `Returns` ring. The device names a WQE in one CQE only, so two
// completion queues never take the same slot.
unsafe impl Send for SharedSlots {}
// SAFETY: as above.
unsafe impl Sync for SharedSlots {}

/// Stands for a slot that was taken and not yet given back.
pub(crate) struct Receipt {
    index: u32,
    prefix: u32,
}

/// Completed receives on their way back to the producer. It holds them all, so it never fills.
struct Returns {
    /// The WQE index and the prefix's number.
    entries: Box<[(AtomicU32, AtomicU32)]>,
    count: AtomicU32,
}

impl Returns {
    fn new(depth: u32) -> Self {
        let entries = (0..depth.next_power_of_two())
            .map(|_| Default::default())
            .collect();
        Self {
            entries,
            count: AtomicU32::new(0),
        }
    }

    #[inline(always)]
    fn entry(&self, number: u32) -> &(AtomicU32, AtomicU32) {
        &self.entries[number as usize & (self.entries.len() - 1)]
    }

    #[inline(always)]
    fn push(&self, index: u32, prefix: u32) {
        let count = self.count.load(Ordering::Relaxed);
        let entry = self.entry(count);
        entry.0.store(index, Ordering::Relaxed);
        entry.1.store(prefix, Ordering::Relaxed);
        self.count.store(count.wrapping_add(1), Ordering::Release);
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
        Self {
            id,
            depth,
            segments,
            slots: cells(indices as usize),
            states: (0..indices).map(|_| AtomicU32::new(VACANT)).collect(),
            prefixes: ManuallyDrop::new(prefixes),
            first_consumer: OnceLock::new(),
            returns: [Returns::new(depth), Returns::new(depth)],
            other_consumers: Mutex::new(()),
            object,
            domain,
        }
    }

    pub fn add_consumer(&self, completion_queue: u64) {
        self.first_consumer.get_or_init(|| completion_queue);
    }

    /// Takes the receive that a CQE names, and its prefix, if it is outstanding.
    ///
    /// # Safety
    /// The caller is a consumer, and has a CQE that names `index`.
    #[inline]
    pub unsafe fn take(&self, index: u32) -> Option<(Slot, Option<[u8; PREFIX_BYTES]>, Receipt)> {
        let state = self.states.get(index as usize)?;
        let prefix = Some(state.load(Ordering::Acquire)).filter(|&state| state != VACANT)?;
        // SAFETY: the slot is outstanding, and the CQE makes it this consumer's.
        let slot = unsafe { self.slots[index as usize].get().read().assume_init() };
        state.store(VACANT, Ordering::Relaxed);
        let header = self
            .prefixes
            .as_ref()
            .map(|prefixes| prefixes.read(prefix as usize));
        Some((slot, header, Receipt { index, prefix }))
    }

    /// Lets the producer reuse a slot, once its CQE is consumed.
    #[inline]
    pub fn give_back(&self, completion_queue: u64, Receipt { index, prefix }: Receipt) {
        if self.first_consumer.get() == Some(&completion_queue) {
            self.returns[0].push(index, prefix);
        } else {
            let _exclusive = lock(&self.other_consumers);
            self.returns[1].push(index, prefix);
        }
    }

    /// Destroys the queue, and takes every outstanding receive.
    pub fn destroy(&mut self) -> Result<Vec<Slot>, rdma_sys::Errno> {
        self.object.destroy()?;
        *self.prefixes = None;
        let slots = self.slots.iter_mut().zip(&mut self.states);
        let outstanding = slots.filter_map(|(slot, state)| {
            // SAFETY: a slot that is not vacant is initialised, and is now marked vacant.
            (std::mem::replace(state.get_mut(), VACANT) != VACANT)
                .then(|| unsafe { slot.get_mut().assume_init_read() })
        });
        Ok(outstanding.collect())
    }
}

impl Drop for SharedSlots {
    fn drop(&mut self) {
        // If the kernel refuses, the buffers and the prefixes leak.
        let _ = self.destroy();
    }
}

/// The producer of a shared receive queue.
pub(crate) struct SharedReceiver {
    ring: AnySharedRing,
    pub slots: Arc<SharedSlots>,
    scope: Scope,
    /// How much of each `Returns` ring has been seen.
    returned: [u32; 2],
    /// The numbers of the free prefixes, one for each receive that there is room for.
    free: Vec<u32>,
}

impl SharedReceiver {
    pub fn new(ring: AnySharedRing, slots: Arc<SharedSlots>, scope: Scope) -> Self {
        Self {
            ring,
            free: (0..slots.depth).rev().collect(),
            slots,
            scope,
            returned: [0; 2],
        }
    }

    pub fn outstanding(&self) -> usize {
        let counts = self
            .slots
            .returns
            .iter()
            .map(|returns| returns.count.load(Ordering::Acquire));
        let waiting: u32 = counts
            .zip(self.returned)
            .map(|(count, seen)| count.wrapping_sub(seen))
            .sum();
        (self.slots.depth - waiting) as usize - self.free.len()
    }

    #[inline(always)]
    fn has_returns(&self, lane: usize) -> bool {
        self.slots.returns[lane].count.load(Ordering::Acquire) != self.returned[lane]
    }

    #[inline(never)]
    fn reclaim(&mut self) {
        for (returns, seen) in self.slots.returns.iter().zip(&mut self.returned) {
            let count = returns.count.load(Ordering::Acquire);
            with_ring!(AnySharedRing, &mut self.ring, |ring| {
                while *seen != count {
                    let (index, prefix) = returns.entry(*seen);
                    // SAFETY: a consumer returns an index once, and only if it was outstanding.
                    unsafe { ring.free(index.load(Ordering::Relaxed)) };
                    self.free.push(prefix.load(Ordering::Relaxed));
                    *seen = seen.wrapping_add(1);
                }
            });
        }
    }

    /// Without `ring`, [`ring`](Self::ring) must follow. `local` has no attached ranges.
    #[inline(always)]
    pub fn post<L: Local>(
        &mut self,
        local: L,
        token: u64,
        datagram: bool,
        ring: bool,
    ) -> Result<(), PostError> {
        if self.has_returns(0) || self.has_returns(1) {
            self.reclaim();
        }
        if let Some(piece) = local.single(&self.scope, Extent::Capacity)
            && piece.length.wrapping_sub(1) < MAX_SEGMENT_LENGTH as usize
            && let Some(prefix) = self.free.pop()
        {
            let length = piece.length as u32;
            let slot = Slot {
                token,
                buffers: local.into_buffers(),
                length,
                counter: 0,
                kind: Kind::ReceiveInFull,
            };
            // SAFETY: a free prefix means room, every ring takes one segment and the prefix, and
            // the slot keeps the memory.
            unsafe {
                if datagram && let Some(prefixes) = &*self.slots.prefixes {
                    self.emit(
                        &[prefixes.segment(prefix as usize), piece.segment(length)],
                        slot,
                        prefix,
                        ring,
                    );
                } else {
                    self.emit(&[piece.segment(length)], slot, prefix, ring);
                }
            }
            return Ok(());
        }
        self.post_in_full(local, token, ring)
    }

    #[cold]
    #[inline(never)]
    fn post_in_full<L: Local>(
        &mut self,
        mut local: L,
        token: u64,
        ring: bool,
    ) -> Result<(), PostError> {
        let mut list = List::new(self.scope, Extent::Capacity, false);
        if let Some(prefixes) = &*self.slots.prefixes {
            list.start_with(
                prefixes.segment(self.free.last().map_or(0, |&prefix| prefix as usize)),
            );
        }
        let full = PostErrorKind::QueueFull {
            depth: self.slots.depth as usize,
        };
        let checked = local
            .gather(&mut list)
            .and_then(|()| list.check_receive(self.slots.segments as usize))
            .and_then(|length| Ok((length, self.free.pop().ok_or(full)?)));
        let buffers = local.into_buffers();
        match checked {
            Err(kind) => Err(PostError::new(kind, token, buffers)),
            Ok((length, prefix)) => {
                let slot = Slot {
                    token,
                    buffers,
                    length,
                    counter: 0,
                    kind: Kind::ReceiveInFull,
                };
                // SAFETY: the checks passed, and the slot keeps the memory.
                unsafe { self.emit(list.segments(), slot, prefix, ring) };
                Ok(())
            }
        }
    }

    /// # Safety
    /// `prefix` came from `free`, and the segments are within the limit and are kept by the slot.
    #[inline(always)]
    unsafe fn emit(&mut self, segments: &[Segment], slot: Slot, prefix: u32, ring_now: bool) {
        let shared = &*self.slots;
        // SAFETY: the caller vouches for it. The ring hands out only indices that a consumer has
        // returned, so the slot is vacant, and it is published before the device can see the WQE.
        with_ring!(AnySharedRing, &mut self.ring, |ring| unsafe {
            let index = ring.write(segments) as usize;
            shared.slots[index].get().write(MaybeUninit::new(slot));
            shared.states[index].store(prefix, Ordering::Release);
            if ring_now {
                ring.ring();
            }
        });
    }

    pub fn ring(&mut self) {
        with_ring!(AnySharedRing, &mut self.ring, |ring| ring.ring());
    }
}
