//! The receive queue: a ring of segments, in which each WQE takes as many as it has.

use rdma_sys::barrier;

use super::layout::{KEY_MASK, ReceiveSegment};
use super::register::{Doorbell, Mapped};
use crate::ids::IdCursor;
use crate::work::{RecvRing, Segment};

pub struct RecvQueue {
    ring: Mapped,
    doorbell: Doorbell,
    ids: IdCursor,
    /// Stands for a receive of no bytes.
    empty: Segment,
    /// One less than the number of slots.
    mask: u16,
    /// Counts segments.
    posted: u16,
}

impl RecvQueue {
    /// # Safety
    /// `ring` holds `slots` segments, a power of two up to 2^15, and starts a page.
    pub unsafe fn new(
        ring: Mapped,
        slots: u32,
        doorbell: Doorbell,
        ids: IdCursor,
        empty: Segment,
    ) -> Self {
        Self {
            ring,
            doorbell,
            ids,
            empty,
            mask: (slots - 1) as u16,
            posted: 0,
        }
    }
}

// SAFETY: a WQE names only its segments, or none of the empty one's bytes, and its CQE carries its id.
unsafe impl RecvRing for RecvQueue {
    unsafe fn write(&mut self, segments: &[Segment]) {
        let segments = match segments {
            [] => std::slice::from_ref(&self.empty),
            _ => segments,
        };
        let (mut id, mut marks) = (self.ids.take(), ReceiveSegment::FIRST);
        for (index, segment) in segments.iter().enumerate() {
            if index + 1 == segments.len() {
                marks |= ReceiveSegment::LAST;
            }
            let encoded = ReceiveSegment {
                address: segment.address,
                id: std::mem::take(&mut id),
                // No message is as long as this.
                length: segment.length.try_into().unwrap_or(u16::MAX),
                key: segment.key & KEY_MASK | std::mem::take(&mut marks),
            };
            let slots = self.ring.start().cast::<ReceiveSegment>();
            // SAFETY: the masked count is a slot's. The device reads segments in order, and the ring
            // has room for every outstanding receive to have the most.
            unsafe {
                slots
                    .add(usize::from(self.posted & self.mask))
                    .write(encoded)
            };
            self.posted = self.posted.wrapping_add(1);
        }
    }

    fn ring(&mut self) {
        barrier::before_doorbell_record();
        self.doorbell.ring(self.posted.into());
    }

    fn reset(&mut self) {
        self.posted = 0;
    }
}
