//! A shared receive queue: a list through the WQEs, which the device follows.
//!
//! The list runs through the posted WQEs and on through the free ones. A completed WQE joins its
//! end, so one WQE is always free to hold the link.

use std::sync::Arc;

use rdma_sys::Pages;
use rdma_sys::endian::Be16;

use super::geometry::Shape;
use super::layout::{DataSegment, SharedLink, UNIT};
use crate::connectx::record::RecordWord;
use crate::connectx::segments::{TERMINATOR, write_receive};
use crate::work::{Segment, SharedRing};

pub struct SharedQueue {
    start: *mut u8,
    _pages: Arc<Pages>,
    stride: usize,
    segments: u32,
    first_free: u16,
    last_free: u32,
    counter: u32,
    record: RecordWord,
}

// SAFETY: the pointer leads into pages that the queue keeps, and only `&mut self` writes through it.
unsafe impl Send for SharedQueue {}
// SAFETY: no method that takes `&self` follows the pointer.
unsafe impl Sync for SharedQueue {}

impl SharedQueue {
    /// The most WQEs that a link can tell apart.
    pub(super) const MAX_SLOTS: u32 = 1 << u16::BITS;

    /// Links the WQEs, which must happen before the device is given them.
    pub(super) fn new(pages: Arc<Pages>, shape: Shape, segments: u32, record: RecordWord) -> Self {
        assert!(shape.bytes() <= pages.len() && shape.slots <= Self::MAX_SLOTS);
        let last = shape.slots - 1;
        let queue = Self {
            start: pages.as_ptr().as_ptr(),
            _pages: pages,
            stride: shape.stride,
            segments,
            first_free: 0,
            last_free: last,
            counter: 0,
            record,
        };
        for index in 0..=last {
            let link = queue.wqe(index);
            // SAFETY: these are the units of one slot, which nothing else uses yet.
            unsafe {
                (*link).next = Be16::new(((index + 1) & last) as u16);
                for unit in 1..shape.stride / UNIT {
                    link.add(unit).cast::<DataSegment>().write(TERMINATOR);
                }
            }
        }
        queue
    }

    #[inline(always)]
    fn wqe(&self, index: u32) -> *mut SharedLink {
        self.start.wrapping_add(index as usize * self.stride).cast()
    }
}

// SAFETY: a WQE names only its segments, and an index is handed out again only once it is freed.
unsafe impl SharedRing for SharedQueue {
    #[inline(always)]
    fn next_index(&self) -> u32 {
        self.first_free.into()
    }

    #[inline(always)]
    unsafe fn write(&mut self, segments: &[Segment]) -> u32 {
        let index = self.next_index();
        let link = self.wqe(index);
        // SAFETY: the caller leaves this WQE and another free, and keeps within the limit. The
        // device never writes to the ring, so every link is an index that we put there.
        unsafe {
            self.first_free = (*link).next.get();
            write_receive(link.add(1).cast(), &self.segments, segments);
        }
        self.counter = self.counter.wrapping_add(1);
        index
    }

    #[inline(always)]
    fn ring(&mut self) {
        let counter = self.counter as u16;
        self.record.publish(counter);
    }

    #[inline(always)]
    unsafe fn free(&mut self, index: u32) {
        // SAFETY: the last free WQE is not posted, so the device does not read its link.
        unsafe { (*self.wqe(self.last_free)).next = Be16::new(index as u16) };
        self.last_free = index;
    }
}
