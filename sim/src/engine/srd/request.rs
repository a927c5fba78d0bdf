//! One send WQE, and the packets that carry it.

use std::net::IpAddr;

use rdma_providers::efa::layout::status;
use rdma_sys::abi::Access;

use crate::engine::regions::total_length;
use crate::engine::{Turn, packets_for};
use crate::frontend::{Operation, Payload, Remote, SendWork, Status, Transport};
use crate::wire::srd::{HEADER_BYTES, Header, opcode};

/// A send WQE that has been consumed and not yet completed.
pub(super) struct Request {
    pub work: SendWork,
    pub peer: IpAddr,
    /// All but what differs from packet to packet.
    header: Header,
    part_bytes: u32,
    pub parts: u32,
    /// Parts go out from this one on, and round the end.
    first_part: u32,
    pub sent: u32,
    pub unanswered: u32,
    pub rnr_retries: u32,
    /// It fails with this once every packet has been answered.
    pub failure: Option<Status>,
}

impl Request {
    pub fn length(&self) -> u32 {
        self.header.length.get()
    }

    pub fn is_answered(&self) -> bool {
        self.header.opcode != opcode::DATAGRAM
    }

    /// Whether a packet can go now. An immediate vouches for its whole WRITE, so the packet that
    /// carries it waits for the others' answers.
    pub fn can_send(&self) -> bool {
        let is_held = self.header.has_immediate != 0 && self.sent + 1 == self.parts;
        self.failure.is_none() && self.sent < self.parts && !(is_held && self.unanswered > 0)
    }

    pub fn is_finished(&self) -> bool {
        self.unanswered == 0 && (self.failure.is_some() || self.sent == self.parts)
    }

    /// The offset and length of the packet that goes `turn`th.
    pub fn part(&self, turn: u32) -> (u32, u32) {
        let offset = (self.first_part + turn) % self.parts * self.part_bytes;
        (offset, (self.length() - offset).min(self.part_bytes))
    }
}

impl Turn<'_> {
    /// Checks a WQE. One that cannot start comes back with the reason.
    pub(super) fn start_request(&mut self, work: SendWork) -> Result<Request, (u64, Status)> {
        let (peer, header) = self
            .address(&work)
            .map_err(|status| (work.cookie, status))?;
        let part_bytes = match work.operation {
            Operation::Send { .. } => self.port.max_datagram,
            _ => self.mtu(),
        };
        let parts = packets_for(header.length.get(), part_bytes);
        Ok(Request {
            work,
            peer,
            header,
            part_bytes,
            parts,
            first_part: self.srd.pick(parts as usize) as u32,
            sent: 0,
            unanswered: 0,
            rnr_retries: 0,
            failure: None,
        })
    }

    fn address(&self, work: &SendWork) -> Result<(IpAddr, Header), Status> {
        let is_srd = self.qp.init.transport == Transport::Srd;
        let nowhere = Remote { address: 0, key: 0 };
        let (opcode, remote, immediate) = match work.operation {
            Operation::Send { immediate } if is_srd => (opcode::SEND, nowhere, immediate),
            Operation::Send { immediate } => (opcode::DATAGRAM, nowhere, immediate),
            Operation::Write { remote, immediate } if is_srd => (opcode::WRITE, remote, immediate),
            Operation::Read { remote } if is_srd => (opcode::READ, remote, None),
            Operation::Invalid(status) => return Err(status),
            _ => return Err(Status::LocalQpOperation),
        };
        let (longest, access) = match opcode {
            opcode::READ => (self.model.limits.max_message_size, Access::LOCAL_WRITE),
            opcode::WRITE => (self.model.limits.max_message_size, Access::empty()),
            _ => (self.port.max_datagram, Access::empty()),
        };
        let (segments, length) = match &work.payload {
            Payload::Segments(segments) => (&segments[..], total_length(segments)),
            Payload::Inline(bytes) => (&[][..], bytes.len() as u64),
        };
        if length > longest.into() {
            return Err(Status::LocalLength);
        }
        // Even an empty segment needs a key.
        for segment in segments {
            let (address, key) = (segment.address, segment.key);
            let found = (self.domain()).find(Remote { address, key }, segment.length as _, access);
            found.ok_or(Status::LocalProtection)?;
        }
        let bad_handle = Status::Efa(status::BAD_ADDRESS_HANDLE);
        let to = work.datagram.ok_or(bad_handle)?;
        let route = self.port.route(&to.address).map_err(|_| bad_handle)?;
        let header = Header {
            opcode,
            has_immediate: immediate.is_some().into(),
            responder: (to.qp as u16).into(),
            requester: (self.qp.init.number as u16).into(),
            q_key: to.qkey.into(),
            address: remote.address.into(),
            key: remote.key.into(),
            length: (length as u32).into(),
            immediate: immediate.unwrap_or(0).into(),
            ..Header::default()
        };
        Ok((route.destination, header))
    }

    /// The packet that goes `turn`th. Its data is read afresh each time that it is sent.
    pub(super) fn packet(
        &self,
        request: &Request,
        turn: u32,
        lane: usize,
        sequence: u64,
    ) -> Result<Vec<u8>, Status> {
        let (offset, length) = request.part(turn);
        let mut header = Header {
            lane: lane as u8,
            sequence: sequence.into(),
            offset: offset.into(),
            ..request.header
        };
        if header.opcode == opcode::READ {
            header.immediate = length.into();
            return Ok(header.encode(0));
        }
        header.has_immediate &= u8::from(turn + 1 == request.parts);
        let mut bytes = header.encode(length as usize);
        let payload = &mut bytes[HEADER_BYTES..];
        match &request.work.payload {
            Payload::Segments(segments) => self.domain().gather(segments, offset, payload)?,
            Payload::Inline(data) => payload.copy_from_slice(data),
        }
        Ok(bytes)
    }
}
