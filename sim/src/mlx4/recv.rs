//! Taking receive WQEs, from a queue pair's own ring or from a shared list.

use rdma_providers::mlx4::geometry::Shape;
use rdma_providers::mlx4::layout::SharedLink;

use crate::connectx::{posted, read_segments};
use crate::frontend::{Pinned, ReceiveWork};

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
        posted(&self.record, 0, self.taken)
    }

    fn take(&mut self) -> Option<u16> {
        let number = (self.waiting() > 0).then_some(self.taken)?;
        self.taken = number.wrapping_add(1);
        Some(number)
    }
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
            segments: read_segments(buffer, start..start + stride),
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
        self.head = u32::from(self.buffer.get::<SharedLink>(start).next.get()) % slots;
        Some(ReceiveWork {
            cookie: index.into(),
            segments: read_segments(
                &self.buffer,
                start + size_of::<SharedLink>()..start + stride,
            ),
        })
    }
}
