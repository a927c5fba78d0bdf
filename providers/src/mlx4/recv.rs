//! A queue pair's own receive queue.

use super::cursor::Cursor;
use super::layout::UNIT;
use crate::connectx::record::RecordWord;
use crate::connectx::segments::write_receive;
use crate::work::{RecvRing, Segment};

pub struct RecvQueue {
    cursor: Cursor,
    /// The device reads a whole slot unless the list ends, whatever was asked for at creation.
    segments: u32,
    /// Only the low 16 bits count.
    counter: u32,
    record: RecordWord,
}

impl RecvQueue {
    /// `cursor` covers whole slots.
    pub(super) fn new(cursor: Cursor, record: RecordWord) -> Self {
        Self {
            segments: (cursor.stride() / UNIT) as u32,
            cursor,
            counter: 0,
            record,
        }
    }
}

// SAFETY: a WQE names only its segments, and the device takes WQEs in order.
unsafe impl RecvRing for RecvQueue {
    #[inline(always)]
    unsafe fn write(&mut self, segments: &[Segment]) {
        let slot = self.cursor.slot().as_ptr();
        self.cursor.advance();
        // SAFETY: the caller leaves this slot free, and keeps within the limit it was sized for.
        unsafe { write_receive(slot.cast(), &self.segments, segments) };
        self.counter = self.counter.wrapping_add(1);
    }

    #[inline(always)]
    fn ring(&mut self) {
        let counter = self.counter as u16;
        self.record.publish(counter);
    }

    fn reset(&mut self) {
        self.cursor.rewind();
        self.counter = 0;
        self.record.set(0);
    }
}
