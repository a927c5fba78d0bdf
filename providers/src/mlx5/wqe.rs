//! What the rings share: segments, and the words of doorbell records.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

use rdma_sys::barrier;
use rdma_sys::endian::{Be32, Be64};

use super::layout::{DataSegment, TERMINATOR_KEY};
use crate::memory::Record;
use crate::work::Segment;

impl From<Segment> for DataSegment {
    #[inline(always)]
    fn from(segment: Segment) -> Self {
        Self {
            length: Be32::new(segment.length),
            key: Be32::new(segment.key),
            address: Be64::new(segment.address),
        }
    }
}

/// Writes a receive's segments, and a terminator unless they fill the WQE.
///
/// # Safety
/// `list` is aligned and writable for `room` segments, and there are at most that many.
#[inline(always)]
pub(super) unsafe fn write_receive(list: *mut DataSegment, room: u32, segments: &[Segment]) {
    const TERMINATOR: Segment = Segment {
        address: 0,
        length: 0,
        key: TERMINATOR_KEY,
    };
    // SAFETY: every index is below `room`.
    unsafe {
        for (index, &segment) in segments.iter().enumerate() {
            list.add(index).write(segment.into());
        }
        if (segments.len() as u32) < room {
            list.add(segments.len()).write(TERMINATOR.into());
        }
    }
}

/// One big-endian word of a doorbell record.
#[derive(Clone)]
pub(super) struct RecordWord {
    word: *mut u32,
    _record: Arc<Record>,
}

// SAFETY: the word lives as long as the record, and is only accessed atomically.
unsafe impl Send for RecordWord {}
// SAFETY: as above.
unsafe impl Sync for RecordWord {}

impl RecordWord {
    /// `offset` is one of [`record`](super::layout::record)'s.
    pub fn new(record: &Arc<Record>, offset: usize) -> Self {
        Self {
            word: record.as_ptr().as_ptr().wrapping_add(offset).cast(),
            _record: record.clone(),
        }
    }

    #[inline(always)]
    fn word(&self) -> &AtomicU32 {
        // SAFETY: the word is aligned, and inside the record that `self` keeps.
        unsafe { AtomicU32::from_ptr(self.word) }
    }

    pub fn get(&self) -> u32 {
        u32::from_be(self.word().load(Acquire))
    }

    #[inline(always)]
    pub fn set(&self, value: u32) {
        self.word().store(value.to_be(), Release);
    }

    /// Gives the device the WQEs before `counter`.
    #[inline(always)]
    pub fn publish(&self, counter: u16) {
        barrier::before_doorbell_record();
        self.set(counter.into());
    }
}
