//! Writing data segments.
#![allow(unsafe_code)]

use rdma_sys::endian::{Be32, Be64};

use super::layout::{DataSegment, TERMINATOR_KEY};

use crate::work::Segment;

/// Ends a receive's list.
pub const TERMINATOR: DataSegment = DataSegment {
    length: Be32::new(0),
    key: Be32::new(TERMINATOR_KEY),
    address: Be64::new(0),
};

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
/// Optimiser trick: `room` is read last, so that it needs no register.
///
/// # Safety
/// `list` is aligned and writable for `room` segments, and there are at most that many.
#[inline(always)]
pub unsafe fn write_receive(list: *mut DataSegment, room: &u32, segments: &[Segment]) {
    // SAFETY: every index is below `room`.
    unsafe {
        for (index, &segment) in segments.iter().enumerate() {
            list.add(index).write(segment.into());
        }
        if (segments.len() as u32) < *room {
            list.add(segments.len()).write(TERMINATOR);
        }
    }
}
