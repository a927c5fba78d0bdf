//! Completion queues, and the CQEs in them.

use rdma_providers::completion::POSITION_MASK;
use rdma_providers::hns::layout::{MIN_ENTRIES, cqe, doorbell, packet_type, received, status};
use rdma_sys::abi::hns;
use zerocopy::IntoBytes;

use super::registers::Doorbell;
use super::{Chip, MAX_CQES, pin_record, require};
use crate::frontend::{
    Arm, Call, Completion, CqInit, Errno, Outcome, PacketType, Pinned, Queue, ReceiveKind,
    Received, Status,
};

pub(super) struct Cq {
    ring: Pinned,
    record: Option<Pinned>,
    pub entries: u32,
    stride: usize,
    produced: u32,
    /// The position in the last doorbell, for a queue with no record.
    rung: u32,
    pub arm: Option<Arm>,
}

impl Cq {
    pub fn create(chip: &Chip, init: &CqInit, call: &mut Call<'_>) -> Result<Self, Errno> {
        if init.flags != 0 {
            return Err(Errno::EOPNOTSUPP);
        }
        require((1..=MAX_CQES).contains(&init.entries))?;
        let request: hns::CreateCq = call.request();
        let names_size = call.input().len() >= std::mem::offset_of!(hns::CreateCq, reserved);
        let stride = if names_size {
            request.cqe_size as usize
        } else {
            cqe::BYTES
        };
        require(matches!(stride, cqe::BYTES | cqe::WIDE_BYTES))?;
        let entries = init.entries.max(MIN_ENTRIES).next_power_of_two();
        let ring = call.pin(request.buf_addr, entries as usize * stride)?;
        let has_record = chip.cq_record && call.output_length() >= size_of::<hns::CreateCqResp>();
        let record = pin_record(call, has_record, request.db_addr)?;
        call.respond(&hns::CreateCqResp {
            cqn: init.number.into(),
            cap_flags: if has_record {
                hns::cq_flag::RECORD_DB
            } else {
                0
            },
        });
        Ok(Self {
            ring,
            record,
            entries,
            stride,
            produced: 0,
            rung: 0,
            arm: None,
        })
    }

    pub fn has_record(&self) -> bool {
        self.record.is_some()
    }

    /// The room for a payload in each CQE.
    pub fn payload_room(&self) -> usize {
        self.stride - cqe::BYTES
    }

    fn consumed(&self) -> u32 {
        self.record
            .as_ref()
            .map_or(self.rung, |record| record.get(0))
    }

    /// How far the device is past a position, of which only two laps' worth of bits count.
    fn ahead_of(&self, position: u32) -> u32 {
        self.produced.wrapping_sub(position) & (2 * self.entries - 1)
    }

    pub fn is_full(&self) -> bool {
        self.ahead_of(self.consumed()) >= self.entries
    }

    pub fn consumed_up_to(&mut self, words: &Doorbell) {
        self.rung = doorbell::CONSUMER.get(words);
    }

    pub fn armed_by(&mut self, words: &Doorbell) {
        let solicited_only = doorbell::SOLICITED_ONLY.get(words) != 0;
        self.arm_at(doorbell::CONSUMER.get(words), solicited_only);
    }

    /// Acts on an arming doorbell that may have been overwritten.
    pub fn assume_armed(&mut self) {
        self.arm_at(self.consumed(), false);
    }

    fn arm_at(&mut self, position: u32, solicited_only: bool) {
        let consumer_index = self.produced.wrapping_sub(self.ahead_of(position)) & POSITION_MASK;
        self.arm = Some(Arm {
            solicited_only,
            consumer_index,
        });
    }

    /// Writes a CQE. A payload that fits goes with it; another is in the receive's WQE.
    pub fn push(&mut self, chip: &Chip, completion: &Completion<'_>, payload_in_cqe: bool) {
        let mut words = [0_u32; cqe::WIDE_BYTES / size_of::<u32>()];
        let (opcode, index) = uncookie(completion.cookie);
        cqe::OWNER.set(&mut words, (self.produced & self.entries == 0).into());
        cqe::IS_RECEIVE.set(&mut words, (completion.queue == Queue::Receive).into());
        cqe::OPCODE.set(&mut words, opcode);
        cqe::WQE_INDEX.set(&mut words, index);
        cqe::QUEUE_PAIR.set(&mut words, completion.qp);
        match completion.outcome {
            Outcome::Sent { length, .. } => cqe::LENGTH.set(&mut words, length),
            Outcome::Received(message) => describe(&mut words, chip, &message),
            Outcome::Failed(status) => cqe::STATUS.set(&mut words, status_code(status)),
        }
        match completion.inline {
            Some(payload) if payload_in_cqe => {
                cqe::PAYLOAD_IN_CQE.set(&mut words, 1);
                words.as_mut_bytes()[cqe::BYTES..][..payload.len()].copy_from_slice(payload);
            }
            Some(_) => cqe::PAYLOAD_IN_WQE.set(&mut words, 1),
            None => {}
        }
        let offset = (self.produced & (self.entries - 1)) as usize * self.stride;
        self.ring.publish(
            offset,
            &words.as_bytes()[..self.stride],
            cqe::OWNER.offset(),
        );
        self.produced = self.produced.wrapping_add(1);
    }
}

/// What a WQE's CQE repeats of it.
pub(super) fn cookie(opcode: u32, index: u32) -> u64 {
    u64::from(opcode) << 32 | u64::from(index)
}

pub(super) fn uncookie(cookie: u64) -> (u32, u32) {
    ((cookie >> 32) as u32, cookie as u32)
}

fn describe(words: &mut [u32], chip: &Chip, message: &Received) {
    let (opcode, immediate) = match message.kind {
        ReceiveKind::Send => (received::SEND, 0),
        ReceiveKind::SendWithImmediate(value) => (received::SEND_WITH_IMMEDIATE, value),
        ReceiveKind::WriteWithImmediate(value) => (received::WRITE_WITH_IMMEDIATE, value),
    };
    let sender = message.sender;
    let true_type = match sender.packet_type {
        PacketType::RoceV2Ipv4 => packet_type::ROCE_V2_IPV4,
        PacketType::RoceV2Ipv6 => packet_type::ROCE_V2_IPV6,
        PacketType::InfiniBand | PacketType::RoceV1 => packet_type::ROCE_V1,
    };
    cqe::OPCODE.set(words, opcode);
    cqe::IMMEDIATE.set(words, immediate);
    cqe::LENGTH.set(words, message.length);
    cqe::PACKET_TYPE.set(words, chip.packet_type.unwrap_or(true_type));
    cqe::SOURCE_QUEUE_PAIR.set(words, sender.qp);
    cqe::SERVICE_LEVEL.set(words, sender.service_level.into());
    cqe::HAS_HEADER.set(words, sender.global.into());
}

fn status_code(status: Status) -> u32 {
    match status {
        Status::LocalLength => status::LOCAL_LENGTH,
        Status::DatagramTooLong => status::GENERAL,
        Status::LocalQpOperation | Status::Efa(_) => status::LOCAL_QP_OPERATION,
        Status::LocalProtection => status::LOCAL_PROTECTION,
        Status::Flushed => status::FLUSHED,
        Status::BadResponse => status::BAD_RESPONSE,
        Status::LocalAccess => status::LOCAL_ACCESS,
        Status::RemoteInvalidRequest => status::REMOTE_INVALID_REQUEST,
        Status::RemoteAccess => status::REMOTE_ACCESS,
        Status::RemoteOperation => status::REMOTE_OPERATION,
        Status::RetryExceeded => status::RETRY_EXCEEDED,
        Status::RnrRetryExceeded => status::RNR_RETRY_EXCEEDED,
    }
}
