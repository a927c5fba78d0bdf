//! A completion ring of loom's atomics, with one queue's successful sends in it.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rdma_providers::completion::{CompletionProbe, CompletionRing, Cqe, Entry, Quick, Side};
use rdma_sys::Errno;

use crate::datapath::sync::AtomicU32;

/// The number that every queue pair of a model has.
pub const QUEUE: u32 = 7;
const WRITTEN: u32 = 1 << 16;

#[derive(Default)]
struct Memory {
    entries: [AtomicU32; 4],
    consumed: AtomicU32,
}

/// One end of the ring: the device's, the consumer's or the probe's. It never wraps.
#[derive(Clone, Default)]
pub struct Card {
    memory: Arc<Memory>,
    position: u32,
}

impl Card {
    fn entry(&self, position: u32) -> &AtomicU32 {
        &self.memory.entries[position as usize]
    }

    /// The release stands for the doorbell, and the device's write of the owner bit.
    pub fn complete(&mut self, counter: u16) {
        self.entry(self.position)
            .store(WRITTEN | u32::from(counter), Release);
        self.position += 1;
    }

    fn counter(&self) -> u16 {
        self.entry(self.position).load(Relaxed) as u16
    }
}

impl CompletionProbe for Card {
    fn consumed(&self) -> u32 {
        self.memory.consumed.load(Acquire)
    }

    fn is_written(&self, position: u32) -> bool {
        self.entry(position).load(Acquire) != 0
    }
}

impl CompletionRing for Card {
    fn peek(&self) -> Option<Cqe> {
        self.is_written(self.position)
            .then_some(Cqe(NonNull::dangling()))
    }

    unsafe fn quick(&self, _: Cqe) -> Quick {
        Quick::Sent {
            queue: QUEUE,
            counter: self.counter(),
        }
    }

    unsafe fn decode(&self, _: Cqe) -> Option<Entry> {
        Some(Entry {
            queue: QUEUE,
            side: Side::Send,
            counter: self.counter().into(),
            result: Ok(Default::default()),
        })
    }

    fn advance(&mut self) {
        self.position += 1;
        self.memory.consumed.store(self.position, Release);
    }

    fn position(&self) -> u32 {
        self.position
    }

    fn arm(&mut self, _: bool) -> Result<(), Errno> {
        Err(Errno::EOPNOTSUPP)
    }

    fn event_read(&mut self) {}
}
