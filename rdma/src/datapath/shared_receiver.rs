//! The producer of a shared receive queue.
#![allow(unsafe_code)]

use std::sync::Arc;

use rdma_providers::dispatch::AnySharedRing;
use rdma_providers::work::{Segment, SharedRing};
use rdma_providers::{with_card_ring, with_ring};

use super::ledger::Slot;
use super::shared::SharedSlots;
use crate::work::completion::Kind;
use crate::work::request::local::{Extent, List, Local, Scope};
use crate::work::request::{PostError, PostErrorKind};

pub(crate) struct SharedReceiver {
    ring: AnySharedRing,
    slots: Arc<SharedSlots>,
    scope: Scope,
    /// How many receives the ring takes before more must be reclaimed.
    room: u32,
    /// How much of each `Returns` ring has been reclaimed.
    reclaimed: [u32; 2],
}

impl SharedReceiver {
    pub fn new(ring: AnySharedRing, slots: Arc<SharedSlots>, scope: Scope) -> Self {
        Self {
            ring,
            room: slots.depth,
            slots,
            scope,
            reclaimed: [0; 2],
        }
    }

    pub fn outstanding(&self) -> usize {
        let lanes = self.slots.returns.iter().zip(self.reclaimed);
        let returned: u32 = lanes
            .map(|(returns, reclaimed)| returns.count().wrapping_sub(reclaimed))
            .sum();
        (self.slots.depth - self.room - returned) as usize
    }

    #[inline(never)]
    fn reclaim(&mut self) {
        with_ring!(AnySharedRing, &mut self.ring, |ring| {
            for (returns, reclaimed) in self.slots.returns.iter().zip(&mut self.reclaimed) {
                let first = std::mem::replace(reclaimed, returns.count());
                let count = reclaimed.wrapping_sub(first);
                // SAFETY: a consumer returns an index once, and only if it was outstanding.
                (0..count).for_each(|offset| unsafe {
                    ring.free(returns.get(first.wrapping_add(offset)))
                });
                self.room += count;
            }
        });
    }

    /// Without `ring_now`, [`ring`](Self::ring) must follow. `local` has no attached ranges.
    #[inline(always)]
    pub fn post<L: Local>(
        &mut self,
        local: L,
        token: u64,
        datagram: bool,
        ring_now: bool,
    ) -> Result<(), PostError> {
        if self.room == 0 {
            self.reclaim();
        }
        if self.room != 0
            && let Some((piece, length)) = local.single_receive(&self.scope)
        {
            // SAFETY: there is room, every ring takes one segment and the prefix, and the slot keeps
            // the memory.
            with_card_ring!(AnySharedRing, &mut self.ring, |ring| unsafe {
                let (slots, slot) = (
                    &*self.slots,
                    Slot::new(
                        token,
                        local.into_buffers(),
                        Kind::of_single_receive(datagram),
                        length,
                    ),
                );
                self.room -= 1;
                match &*slots.prefixes {
                    Some(prefixes) if datagram => {
                        let prefix = prefixes.segment(ring.next_index() as usize);
                        emit(
                            ring,
                            slots,
                            &[prefix, piece.segment(length)],
                            slot,
                            ring_now,
                        );
                    }
                    _ => emit(ring, slots, &[piece.segment(length)], slot, ring_now),
                }
                return Ok(());
            });
        }
        self.post_in_full(local, token, ring_now)
    }

    #[cold]
    #[inline(never)]
    fn post_in_full<L: Local>(
        &mut self,
        mut local: L,
        token: u64,
        ring_now: bool,
    ) -> Result<(), PostError> {
        let slots = &*self.slots;
        let mut list = List::new(self.scope, Extent::Capacity, false);
        if let Some(prefixes) = slots.prefixes.as_ref().filter(|_| self.room != 0) {
            list.start_with(
                prefixes.segment(
                    with_ring!(AnySharedRing, &mut self.ring, |ring| ring.next_index()) as usize,
                ),
            );
        }
        let checked = local
            .gather(&mut list)
            .and_then(|()| list.check_receive(slots.segments as usize));
        let full = PostErrorKind::QueueFull {
            depth: slots.depth as usize,
        };
        match checked.and_then(|length| Ok((length, self.room.checked_sub(1).ok_or(full)?))) {
            Err(kind) => Err(PostError::new(kind, token, local.into_buffers())),
            Ok((length, room)) => {
                self.room = room;
                let slot = Slot::new(token, local.into_buffers(), Kind::ReceiveInFull, length);
                // SAFETY: the checks passed, and the slot keeps the memory.
                with_ring!(AnySharedRing, &mut self.ring, |ring| unsafe {
                    emit(ring, slots, list.segments(), slot, ring_now)
                });
                Ok(())
            }
        }
    }

    pub fn ring(&mut self) {
        with_ring!(AnySharedRing, &mut self.ring, |ring| ring.ring());
    }
}

/// # Safety
/// The caller is the producer, there is room, and the segments are within the limit and are kept by
/// the slot.
#[inline(always)]
unsafe fn emit(
    ring: &mut (impl SharedRing + ?Sized),
    slots: &SharedSlots,
    segments: &[Segment],
    slot: Slot,
    ring_now: bool,
) {
    // SAFETY: the caller vouches for it. The slot is published before the device can see the WQE.
    unsafe { slots.put(ring.write(segments), slot) };
    if ring_now {
        ring.ring();
    }
}
