//! Receive WQEs, and a queue pair's own ring of them.

use std::ptr::NonNull;
use std::sync::Arc;

use rdma_sys::Pages;

use super::layout::segment;
use super::ring::{Place, Producer, area_bytes};
use crate::driver::InlineReceives;
use crate::work::{RecvRing, Segment};

/// The size of an array of receive WQEs, each of which is a bare list of segments.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub entries: u32,
    /// The segments that a WQE has room for, a power of two.
    pub slots: u32,
    /// HIP08 reads until a marker, for which a slot is kept. HIP09 reads them all.
    is_marked: bool,
}

impl Shape {
    pub fn new(entries: u32, segments: u32, is_hip08: bool) -> Self {
        Self {
            entries: entries.next_power_of_two(),
            slots: (segments + u32::from(is_hip08)).next_power_of_two(),
            is_marked: is_hip08,
        }
    }

    fn stride(self) -> usize {
        self.slots as usize * segment::BYTES
    }

    pub fn bytes(self) -> usize {
        area_bytes(self.entries, self.stride())
    }
}

/// An array of receive WQEs.
#[derive(Clone)]
pub(super) struct Wqes {
    start: Place,
    /// One less than the number of WQEs.
    pub mask: u32,
    stride: u32,
    /// The length of the entry that follows a short list.
    end_length: u32,
    /// Unused entries are cleared up to this offset.
    cleared: u32,
    _pages: Arc<Pages>,
}

impl Wqes {
    pub fn new(pages: Arc<Pages>, offset: usize, shape: Shape) -> Self {
        assert!(offset + shape.bytes() <= pages.len());
        let stride = shape.stride() as u32;
        let (end_length, cleared) = if shape.is_marked {
            (segment::END_OF_LIST, 0)
        } else {
            (0, stride)
        };
        Self {
            start: Place::in_pages(&pages, offset),
            mask: shape.entries - 1,
            stride,
            end_length,
            cleared,
            _pages: pages,
        }
    }

    #[inline(always)]
    fn wqe(&self, number: u32) -> Place {
        // SAFETY: the mask keeps it within the array.
        unsafe {
            self.start
                .add(((number & self.mask) * self.stride) as usize)
        }
    }

    /// # Safety
    /// The device is not using the WQE, and it was sized for this many segments.
    #[inline(always)]
    pub unsafe fn write(&self, number: u32, segments: &[Segment]) {
        let wqe = self.wqe(number);
        let used = segments.len() * segment::BYTES;
        // SAFETY: every store is below the stride.
        unsafe {
            for (index, segment) in segments.iter().enumerate() {
                wqe.put_segment(index * segment::BYTES, segment);
            }
            if used < self.stride as usize {
                wqe.put(used, [u64::from(self.end_length), 0]);
                if used + segment::BYTES < self.cleared as usize {
                    self.clear(wqe, used + segment::BYTES);
                }
            }
        }
    }

    /// # Safety
    /// The device is not using the WQE, and `from` is below `cleared`.
    #[cold]
    #[inline(never)]
    unsafe fn clear(&self, wqe: Place, from: usize) {
        // SAFETY: `cleared` is at most the stride.
        unsafe { wqe.add(from).0.write_bytes(0, self.cleared as usize - from) };
    }
}

impl InlineReceives for Wqes {
    fn payload(&self, number: u32) -> (NonNull<u8>, u32) {
        (self.wqe(number).0, self.stride)
    }
}

pub struct RecvQueue {
    pub(super) wqes: Wqes,
    pub(super) producer: Producer,
}

// SAFETY: a WQE names only its segments, and the device takes WQEs in order.
unsafe impl RecvRing for RecvQueue {
    #[inline(always)]
    unsafe fn write(&mut self, segments: &[Segment]) {
        let number = self.producer.count;
        self.producer.count = number.wrapping_add(1);
        // SAFETY: the caller leaves this WQE free, and keeps within the limit.
        unsafe { self.wqes.write(number.into(), segments) };
    }

    #[inline(always)]
    fn ring(&mut self) {
        self.producer.publish();
    }

    fn reset(&mut self) {
        self.producer.reset();
    }
}
