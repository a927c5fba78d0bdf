//! Reading a queue pair's rings. A doorbell carries the producer's count, modulo 2^16.

use rdma_providers::efa::layout::{
    KEY_MASK, MAX_INLINE, MAX_SEND_SEGMENTS, Range, ReceiveSegment, SendWqe, control, kind, opcode,
    status,
};
use rdma_sys::abi::efa::device_cap;
use zerocopy::IntoBytes;

use super::addresses::Addresses;
use super::{Efa, MAX_RECEIVE_SEGMENTS};
use crate::frontend::{
    Address, Datagram, DevicePage, Operation, Payload, ReceiveWork, Register, Remote, Segment,
    Segments, SendWork, Status,
};

pub(super) struct Ring {
    pub memory: DevicePage,
    pub start: usize,
    /// A power of two.
    pub slots: u32,
    pub doorbell: Register,
    pub sub_cq: u16,
    pub consumed: u16,
}

impl Ring {
    /// The next slot's bytes, if the doorbell has covered it.
    fn take<T: zerocopy::FromBytes + IntoBytes>(&mut self) -> Option<T> {
        let produced = u64::from_le_bytes(self.doorbell.load()) as u16;
        if produced == self.consumed {
            return None;
        }
        let slot = (u32::from(self.consumed) % self.slots) as usize;
        self.consumed = self.consumed.wrapping_add(1);
        Some(self.memory.get(self.start + slot * size_of::<T>()))
    }

    fn reset(&mut self) {
        self.doorbell.clear_if(|_| true);
        self.consumed = 0;
    }
}

pub(super) struct QueuePair {
    pub pd: u32,
    /// In device memory.
    pub send: Ring,
    pub receive: Option<Ring>,
    /// What the next WQE must carry. rdma-core keeps its phase across a reset, and nothing says
    /// what the device does, so the first WQE after one may have either.
    pub phase: Option<u8>,
}

impl QueuePair {
    pub fn reset(&mut self) {
        self.send.reset();
        self.receive.iter_mut().for_each(Ring::reset);
        self.phase = None;
    }

    pub fn next_send(&mut self, device: &Efa, addresses: &Addresses) -> Option<SendWork> {
        let wqe: SendWqe = self.send.take()?;
        let phase = self.phase.unwrap_or(wqe.control & control::PHASE);
        let has_wrapped = u32::from(self.send.consumed).is_multiple_of(self.send.slots);
        self.phase = Some(phase ^ u8::from(has_wrapped));

        let cookie = u64::from(wqe.kind & kind::OPCODE_MASK) << u16::BITS | u64::from(wqe.id);
        let is_well_formed = wqe.control == control::ALWAYS | phase
            && wqe.kind & kind::META != 0
            && (wqe.reserved, wqe.unused) == (0, [0; 3]);
        let decoded = match addresses.gid_of(self.pd, wqe.address_handle) {
            _ if !is_well_formed => Err(Status::Efa(status::INTERNAL)),
            None => Err(Status::Efa(status::BAD_ADDRESS_HANDLE)),
            Some(gid) => decode(device, &wqe).map(|decoded| (gid, decoded)),
        };
        Some(match decoded {
            Ok((gid, (operation, payload))) => SendWork {
                cookie,
                operation,
                payload,
                datagram: Some(Datagram {
                    address: Address {
                        gid,
                        ..Address::default()
                    },
                    qp: wqe.queue_pair.into(),
                    qkey: wqe.q_key,
                }),
                signalled: true,
                solicited: false,
                fence: false,
            },
            Err(status) => SendWork::invalid(cookie, status),
        })
    }

    /// A WQE that lacks its first or last mark gets no segments, so it holds no message.
    pub fn next_receive(&mut self) -> Option<ReceiveWork> {
        let ring = self.receive.as_mut()?;
        let first: ReceiveSegment = ring.take()?;
        let mut segments = Segments::new();
        let mut next = Some(first).filter(|first| first.key & ReceiveSegment::FIRST != 0);
        let mut is_whole = false;
        while let Some(segment) = next {
            segments.push(Segment {
                address: segment.address,
                length: segment.length.into(),
                key: segment.key & KEY_MASK,
            });
            is_whole = segment.key & ReceiveSegment::LAST != 0;
            let goes_on = !is_whole && segments.len() < MAX_RECEIVE_SEGMENTS as usize;
            next = goes_on.then(|| ring.take()).flatten();
        }
        if !is_whole {
            segments.clear();
        }
        Some(ReceiveWork {
            cookie: first.id.into(),
            segments,
        })
    }
}

fn decode(device: &Efa, wqe: &SendWqe) -> Result<(Operation, Payload), Status> {
    let immediate = (wqe.kind & kind::IMMEDIATE != 0).then_some(wqe.immediate);
    let (is_inline, count) = (wqe.kind & kind::INLINE != 0, usize::from(wqe.count));
    let segments = |ranges: &[Range]| {
        let segment = |range: &Range| Segment {
            address: range.address,
            length: range.length,
            key: range.key,
        };
        Payload::Segments(ranges.iter().map(segment).collect())
    };
    let [far, near] = wqe.data;
    let remote = Remote {
        address: far.address,
        key: far.key,
    };
    let operation = match wqe.kind & kind::OPCODE_MASK {
        opcode::SEND => {
            let payload = match (is_inline, count) {
                (true, ..=MAX_INLINE) => Payload::Inline(wqe.data.as_bytes()[..count].to_vec()),
                (false, 1..=MAX_SEND_SEGMENTS) => segments(&wqe.data[..count]),
                _ => return Err(Status::LocalLength),
            };
            return Ok((Operation::Send { immediate }, payload));
        }
        opcode::READ if device.has(device_cap::RDMA_READ) && immediate.is_none() => {
            Operation::Read { remote }
        }
        opcode::WRITE if device.has(device_cap::RDMA_WRITE) => {
            Operation::Write { remote, immediate }
        }
        _ => return Err(Status::LocalQpOperation),
    };
    if is_inline {
        Err(Status::LocalQpOperation)
    } else if count != 1 || near.length != far.length {
        Err(Status::LocalLength)
    } else {
        Ok((operation, segments(&[near])))
    }
}
