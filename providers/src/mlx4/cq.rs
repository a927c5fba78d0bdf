//! The completion queue.

use std::mem::offset_of;
use std::sync::Arc;

use rdma_sys::{Errno, Pages, barrier, dma};

use super::context::Context;
use super::cursor::Cursor;
use super::geometry::Shape;
use super::layout::{CompletionEntry, QUEUE_PAIR_MASK, arm, cqe};
use crate::completion::{
    CompletionProbe, CompletionRing, Cqe, Datagram, Entry, Failure, POSITION_MASK, Quick, Side,
    Success,
};
use crate::connectx::record::RecordWord;
use crate::connectx::syndrome;
use crate::memory::Record;

const OWNER_BYTE: usize = offset_of!(CompletionEntry, owner_opcode);

pub struct CompletionQueue {
    cursor: Cursor,
    position: u32,
    consumed: RecordWord,
    armed: RecordWord,
    /// Counts events, so that the device can tell a new request for one from a repeat.
    sequence: u32,
    number: u32,
    context: Arc<Context>,
}

impl CompletionQueue {
    /// The kernel or the firmware has marked every entry as not yet written.
    pub(super) fn new(
        context: &Arc<Context>,
        number: u32,
        pages: Arc<Pages>,
        shape: Shape,
        record: &Arc<Record>,
    ) -> (Self, Box<dyn CompletionProbe>) {
        let queue = Self {
            cursor: Cursor::new(&pages, cqe::offset(shape.stride), shape),
            position: 0,
            consumed: RecordWord::new::<0>(record),
            armed: RecordWord::new::<{ arm::RECORD_OFFSET }>(record),
            sequence: 1,
            number,
            context: context.clone(),
        };
        let probe = Probe {
            pages,
            shape,
            consumed: queue.consumed.clone(),
        };
        (queue, Box::new(probe))
    }

    /// The next CQE, with the byte that holds its owner bit and its opcode.
    #[inline(always)]
    fn peek_opcode(&self) -> Option<(Cqe, u8)> {
        let entry = self.cursor.slot();
        // SAFETY: the entry lies in the ring, and the device writes this byte last.
        let owner_opcode = unsafe { entry.add(OWNER_BYTE).read_volatile() };
        if (owner_opcode ^ self.cursor.lap() as u8) & cqe::OWNER != 0 {
            return None;
        }
        barrier::after_owner_bit();
        Some((Cqe(entry), owner_opcode))
    }

    #[inline(always)]
    fn received(&self, entry: &CompletionEntry, queue: u32, opcode: u8) -> Success {
        let is_write = opcode == cqe::RECEIVED_WRITE_IMMEDIATE;
        let has_immediate = is_write || opcode == cqe::RECEIVED_SEND_IMMEDIATE;
        let (lid, level_shift) = if self.context.is_on_ethernet(queue) {
            (0, cqe::PRIORITY_SHIFT)
        } else {
            (entry.lid.get(), cqe::LEVEL_SHIFT)
        };
        Success {
            length: entry.length.get(),
            immediate: has_immediate.then(|| entry.immediate.get()),
            is_write,
            scattered: None,
            datagram: Datagram {
                queue_pair: entry.header_source.get() & QUEUE_PAIR_MASK,
                lid,
                service_level: (entry.level_vlan.get() >> level_shift) as u8,
                has_header: entry.header_source.get() & cqe::HAS_HEADER != 0,
                ..Default::default()
            },
        }
    }
}

// SAFETY: it reports the device's CQEs as they are, in order, and the device completes each
// queue in order.
unsafe impl CompletionRing for CompletionQueue {
    #[inline(always)]
    fn peek(&mut self) -> Option<Cqe> {
        self.peek_opcode().map(|(cqe, _)| cqe)
    }

    #[inline(always)]
    unsafe fn quick(&self, cqe: Cqe) -> Quick {
        // SAFETY: the device leaves a peeked entry alone until `advance`.
        let entry = unsafe { cqe.0.cast::<CompletionEntry>().as_ref() };
        quick(entry, entry.owner_opcode)
    }

    #[inline(always)]
    fn peek_quick(&mut self) -> Quick {
        match self.peek_opcode() {
            // SAFETY: the device leaves a peeked entry alone until `advance`.
            Some((cqe, opcode)) => quick(unsafe { cqe.0.cast().as_ref() }, opcode),
            None => Quick::Empty,
        }
    }

    #[inline(always)]
    unsafe fn decode(&self, cqe: Cqe) -> Option<Entry> {
        // SAFETY: the device leaves a peeked entry alone until `advance`.
        let entry = unsafe { cqe.0.cast::<CompletionEntry>().as_ref() };
        let queue = entry.queue_pair.get() & QUEUE_PAIR_MASK;
        let side = match entry.owner_opcode & cqe::IS_SEND {
            0 => Side::Receive,
            _ => Side::Send,
        };
        let result = match (entry.owner_opcode & cqe::OPCODE_MASK, side) {
            (cqe::RESIZE, _) => return None,
            (cqe::ERROR, _) => Err(Failure {
                status: syndrome::status(entry.syndrome),
                vendor_code: entry.vendor_code.into(),
                is_fatal: true,
            }),
            (_, Side::Send) => Ok(Success {
                length: entry.length.get(),
                ..Default::default()
            }),
            (opcode, Side::Receive) => Ok(self.received(entry, queue, opcode)),
        };
        Some(Entry {
            queue,
            side,
            counter: entry.counter.get().into(),
            result,
        })
    }

    #[inline(always)]
    fn advance(&mut self) {
        let mut position = self.position + 1;
        // The ring's size divides 2^24, so the position can only overflow where it wraps.
        self.cursor.advance_and(|| position &= POSITION_MASK);
        self.position = position;
        barrier::before_consumer_index();
        self.consumed.set(position);
    }

    #[inline(always)]
    fn position(&self) -> u32 {
        self.position
    }

    fn arm(&mut self, solicited_only: bool) -> Result<(), Errno> {
        let kind = if solicited_only {
            arm::SOLICITED
        } else {
            arm::ANY
        };
        let request = self.sequence << arm::SEQUENCE_SHIFT | kind;
        self.armed.set(request | self.position);
        let doorbell = u64::from(request | self.number) << 32 | u64::from(self.position);
        self.context.doorbells.arm(doorbell);
        Ok(())
    }

    fn event_read(&mut self) {
        self.sequence = (self.sequence + 1) & arm::SEQUENCE_MASK;
    }
}

#[inline(always)]
fn quick(entry: &CompletionEntry, owner_opcode: u8) -> Quick {
    /// An opcode bit that errors and resizes have, and none of the requests that we post.
    const UNUSUAL: u8 = 0x04;
    const { assert!(cqe::ERROR & cqe::RESIZE & UNUSUAL != 0) };
    let (queue, counter) = (
        entry.queue_pair.get() & QUEUE_PAIR_MASK,
        entry.counter.get(),
    );
    if owner_opcode & cqe::IS_SEND != 0 {
        return match owner_opcode & UNUSUAL {
            0 => Quick::Sent { queue, counter },
            _ => Quick::Other,
        };
    }
    let immediate = match owner_opcode & cqe::OPCODE_MASK {
        cqe::RECEIVED_SEND => None,
        cqe::RECEIVED_SEND_IMMEDIATE => Some(entry.immediate.get()),
        _ => return Quick::Other,
    };
    Quick::Received {
        queue,
        index: counter.into(),
        length: entry.length.get(),
        immediate,
        payload: None,
    }
}

struct Probe {
    pages: Arc<Pages>,
    shape: Shape,
    consumed: RecordWord,
}

impl CompletionProbe for Probe {
    fn consumed(&self) -> u32 {
        self.consumed.get()
    }

    fn is_written(&self, position: u32) -> bool {
        let Shape { slots, stride } = self.shape;
        let entry = (position & (slots - 1)) as usize * stride + cqe::offset(stride);
        let last_word = entry + size_of::<CompletionEntry>() - size_of::<u64>();
        // SAFETY: the word is aligned, and inside the ring.
        let word = unsafe { dma::load_u64(self.pages.as_ptr().as_ptr().add(last_word)) };
        let [.., owner] = word.to_ne_bytes();
        (owner & cqe::OWNER != 0) == (position & slots != 0)
    }
}
