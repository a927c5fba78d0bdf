//! Writing CQEs, and noticing requests for an event.

use std::mem::offset_of;

use rdma_providers::completion::POSITION_MASK;
use rdma_providers::mlx4::geometry::Shape;
use rdma_providers::mlx4::layout::{CompletionEntry, arm, cqe, opcode};
use rdma_sys::endian::{Be16, Be32};
use zerocopy::IntoBytes;

use crate::frontend::{
    Arm, Completion, Operation, Outcome, Overflow, PacketType, Pinned, Queue, ReceiveKind, Received,
};

/// What the kernel fills a new ring with. It has the owner bit set.
const FILL: u8 = 0xcc;
/// Stands for the sender's MAC, which lies where InfiniBand has the LID.
const NOT_A_LID: u16 = 0x0200;

pub(super) struct CompletionRing {
    buffer: Pinned,
    shape: Shape,
    record: Pinned,
    produced: u32,
    /// The latest request for an event that was seen, and the latest that was taken.
    seen: u32,
    taken: u32,
}

impl CompletionRing {
    pub fn new(buffer: Pinned, shape: Shape, record: Pinned) -> Self {
        let fill = [FILL; 4096];
        for offset in (0..shape.bytes()).step_by(fill.len()) {
            buffer.write(offset, &fill[..fill.len().min(shape.bytes() - offset)]);
        }
        Self {
            buffer,
            shape,
            record,
            produced: 0,
            seen: 0,
            taken: 0,
        }
    }

    /// Every slot can be used: the spare one is the kernel's convention, not the device's.
    pub fn write(&mut self, completion: &Completion<'_>) -> Result<(), Overflow> {
        let Shape { slots, stride } = self.shape;
        let consumed = self.record.get::<Be32>(0).get();
        if self.produced.wrapping_sub(consumed) & POSITION_MASK >= slots {
            return Err(Overflow);
        }
        let mut entry = encode(completion);
        if self.produced & slots != 0 {
            entry.owner_opcode |= cqe::OWNER;
        }
        let offset = (self.produced % slots) as usize * stride + cqe::offset(stride);
        let owner_word = offset_of!(CompletionEntry, reserved);
        self.buffer.publish(offset, entry.as_bytes(), owner_word);
        self.produced = (self.produced + 1) & POSITION_MASK;
        Ok(())
    }

    pub fn armed(&mut self) -> Option<Arm> {
        let request = self.record.get::<Be32>(arm::RECORD_OFFSET).get();
        if std::mem::replace(&mut self.seen, request) == request {
            return None;
        }
        // Once a request has earned its event, another with the same sequence number is a repeat.
        let has_earned_event =
            self.taken & arm::ANY != 0 && self.taken & POSITION_MASK != self.produced;
        let is_repeat = has_earned_event && (request ^ self.taken) >> arm::SEQUENCE_SHIFT == 0;
        if is_repeat || request & (arm::ANY | arm::SOLICITED) == 0 {
            return None;
        }
        self.taken = request;
        Some(Arm {
            solicited_only: request & arm::ANY == 0,
            consumer_index: request & POSITION_MASK,
        })
    }
}

fn encode(completion: &Completion<'_>) -> CompletionEntry {
    let mut entry = match completion.outcome {
        Outcome::Sent { operation, length } => CompletionEntry {
            length: Be32::new(length),
            owner_opcode: sent_opcode(operation),
            ..Default::default()
        },
        Outcome::Received(message) => received(&message),
        Outcome::Failed(status) => {
            let syndrome = status.syndrome();
            CompletionEntry {
                syndrome,
                // Made up, and unlike the syndrome so that a mix-up shows.
                vendor_code: !syndrome,
                owner_opcode: cqe::ERROR,
                ..Default::default()
            }
        }
    };
    entry.queue_pair = Be32::new(completion.qp);
    entry.counter = Be16::new(completion.cookie as u16);
    if completion.queue == Queue::Send {
        entry.owner_opcode |= cqe::IS_SEND;
    }
    entry
}

fn sent_opcode(operation: Operation) -> u8 {
    match operation {
        Operation::Nop | Operation::Invalid(_) => opcode::NOP,
        Operation::Send { immediate: None } => opcode::SEND,
        Operation::Send { .. } => opcode::SEND_IMMEDIATE,
        Operation::Write { immediate, .. } if immediate.is_none() => opcode::WRITE,
        Operation::Write { .. } => opcode::WRITE_IMMEDIATE,
        Operation::Read { .. } => opcode::READ,
        Operation::CompareSwap { .. } => opcode::COMPARE_SWAP,
        Operation::FetchAdd { .. } => opcode::FETCH_ADD,
    }
}

fn received(message: &Received) -> CompletionEntry {
    let (owner_opcode, immediate) = match message.kind {
        ReceiveKind::Send => (cqe::RECEIVED_SEND, 0),
        ReceiveKind::SendWithImmediate(value) => (cqe::RECEIVED_SEND_IMMEDIATE, value),
        ReceiveKind::WriteWithImmediate(value) => (cqe::RECEIVED_WRITE_IMMEDIATE, value),
    };
    let sender = &message.sender;
    let (lid, level_shift) = match sender.packet_type {
        PacketType::InfiniBand => (sender.lid, cqe::LEVEL_SHIFT),
        _ => (NOT_A_LID, cqe::PRIORITY_SHIFT),
    };
    let header = if sender.global { cqe::HAS_HEADER } else { 0 };
    CompletionEntry {
        immediate: Be32::new(immediate),
        header_source: Be32::new(header | sender.qp),
        level_vlan: Be16::new(u16::from(sender.service_level) << level_shift),
        lid: Be16::new(lid),
        length: Be32::new(message.length),
        owner_opcode,
        ..Default::default()
    }
}
