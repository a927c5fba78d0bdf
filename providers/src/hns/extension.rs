//! The extension ring, which takes the segments and inline data that do not fit a send WQE.

use rdma_sys::dma;

use super::layout::segment;
use super::ring::Place;
use crate::work::Segment;

/// A ring of segment-sized entries, which WQEs take in turn. It is sized so that every WQE of the
/// send queue can take its most at once, so nothing tracks which entries are free.
pub(super) struct Extension {
    start: Place,
    /// One less than the number of entries.
    mask: u32,
    pub next: u32,
}

impl Extension {
    pub fn new(start: Place, entries: u32) -> Self {
        Self {
            start,
            mask: entries.saturating_sub(1),
            next: 0,
        }
    }

    /// # Safety
    /// The WQE being written stays within its share of the ring.
    #[inline(always)]
    pub unsafe fn push_segments(&mut self, segments: &[Segment]) {
        for segment in segments {
            let entry = self.next;
            self.next = (entry + 1) & self.mask;
            // SAFETY: the entry is in the ring, and no outstanding WQE has it.
            unsafe {
                self.start
                    .put_segment(entry as usize * segment::BYTES, segment)
            };
        }
    }

    /// Copies inline data, and returns how many entries it took.
    ///
    /// # Safety
    /// As for [`push_segments`](Self::push_segments).
    #[inline(never)]
    pub unsafe fn push_bytes(&mut self, bytes: &[u8]) -> u32 {
        let offset = self.next as usize * segment::BYTES;
        let room = (self.mask as usize + 1) * segment::BYTES - offset;
        let before_end = bytes.len().min(room);
        let (ring, source) = (self.start.0.as_ptr(), bytes.as_ptr());
        // SAFETY: the first part ends with the ring, and all of it is one WQE's share.
        unsafe {
            dma::copy(ring.add(offset), source, before_end);
            dma::copy(ring, source.add(before_end), bytes.len() - before_end);
        }
        let entries = bytes.len().div_ceil(segment::BYTES) as u32;
        self.next = (self.next + entries) & self.mask;
        entries
    }
}
