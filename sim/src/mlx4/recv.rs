//! Taking receive WQEs, from a queue pair's own ring or from a shared list.

use rdma_providers::mlx4::geometry::Shape;
use rdma_providers::mlx4::layout::{DataSegment, END_KEY, Link, UNIT};
use rdma_sys::endian::Be32;

use super::wqe::segment;
use crate::frontend::{Pinned, ReceiveWork, Segments};

/// How many WQEs a doorbell record announces, against how many were taken.
struct Counter {
    record: Pinned,
    taken: u16,
}

impl Counter {
    fn new(record: Pinned) -> Self {
        Self { record, taken: 0 }
    }

    fn waiting(&self) -> u16 {
        (self.record.get::<Be32>(0).get() as u16).wrapping_sub(self.taken)
    }

    fn take(&mut self) -> Option<u16> {
        let number = (self.waiting() > 0).then_some(self.taken)?;
        self.taken = number.wrapping_add(1);
        Some(number)
    }
}

/// The device reads to the end of the slot unless the list ends, so stale segments count.
fn list(buffer: &Pinned, start: usize, end: usize) -> Segments {
    let encoded = (start..end).step_by(UNIT).map(|offset| buffer.get(offset));
    encoded
        .take_while(|data: &DataSegment| data.key.get() != END_KEY)
        .map(segment)
        .collect()
}

pub(super) struct ReceiveRing {
    offset: usize,
    shape: Shape,
    counter: Counter,
}

impl ReceiveRing {
    pub fn new(offset: usize, shape: Shape, record: Pinned) -> Self {
        Self {
            offset,
            shape,
            counter: Counter::new(record),
        }
    }

    /// Clearing the record is left to user space.
    pub fn reset(&mut self) {
        self.counter.taken = 0;
    }

    pub fn next(&mut self, buffer: &Pinned) -> Option<ReceiveWork> {
        let number = self.counter.take()?;
        let Shape { slots, stride } = self.shape;
        let start = self.offset + (u32::from(number) % slots) as usize * stride;
        Some(ReceiveWork {
            cookie: number.into(),
            segments: list(buffer, start, start + stride),
        })
    }
}

pub(super) struct SharedRing {
    buffer: Pinned,
    shape: Shape,
    counter: Counter,
    head: u32,
}

impl SharedRing {
    pub fn new(buffer: Pinned, shape: Shape, record: Pinned) -> Self {
        Self {
            buffer,
            shape,
            counter: Counter::new(record),
            head: 0,
        }
    }

    pub fn posted(&self) -> u32 {
        self.counter.waiting().into()
    }

    pub fn next(&mut self) -> Option<ReceiveWork> {
        self.counter.take()?;
        let (index, Shape { slots, stride }) = (self.head, self.shape);
        let start = index as usize * stride;
        self.head = u32::from(self.buffer.get::<Link>(start).next.get()) % slots;
        Some(ReceiveWork {
            cookie: index.into(),
            segments: list(&self.buffer, start + size_of::<Link>(), start + stride),
        })
    }
}
