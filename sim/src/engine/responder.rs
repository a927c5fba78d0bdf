//! Checking the requests that arrive on a connection, and carrying them out.

use super::replies::{Answer, Fetch};
use super::{Turn, packets_for};
use crate::frontend::{Outcome, QpState, Queue, ReceiveKind, ReceiveWork, Remote, Status};
use crate::wire::{Envelope, Header, Kind, MASK_24, Nak, Packet, Syndrome, distance};
use rdma_sys::abi::{Access, event};
use std::collections::VecDeque;

/// A message of which the first packets have come.
#[derive(Clone, Copy)]
struct Message {
    kind: Kind,
    received: u32,
    /// A WRITE's destination and length.
    remote: Remote,
    length: u32,
}

/// Why a request is not carried out.
pub(super) enum Refusal {
    NotReady,
    Invalid,
    Access,
    /// The receive WQE is at fault, and completes with this.
    Receive(Status),
}

/// The receiving side.
#[derive(Default)]
pub(super) struct Responder {
    pub expected: u32,
    pub messages: u32,
    message: Option<Message>,
    /// The receive WQE being filled. On UC it outlives a message that is cut short.
    pub receive: Option<ReceiveWork>,
    /// The latest READs and atomics, oldest first, in case they are repeated.
    pub fetches: VecDeque<Fetch>,
    /// What to tell the requester about `expected`, once earlier responses have gone.
    pub verdict: Option<Syndrome>,
    /// The requester has been told to go back, so packets beyond the gap need no answer.
    gap_reported: bool,
    established: bool,
}

impl Turn<'_> {
    pub(super) fn take_request(&mut self, envelope: &Envelope, packet: &Packet<'_>) {
        let header = &packet.header;
        let first_ever = !std::mem::replace(&mut self.qp.responder.established, true);
        if first_ever && self.qp.state == QpState::Rtr {
            self.raise(event::COMM_EST);
        }
        let in_sequence = match self.is_reliable() {
            true => self.in_reliable_sequence(header),
            false => self.in_unreliable_sequence(header),
        };
        if !in_sequence {
            return;
        }
        match self.execute(envelope, packet) {
            Ok(packets) => {
                let responder = &mut self.qp.responder;
                responder.expected = (header.psn + packets) & MASK_24;
                responder.messages = (responder.messages + u32::from(header.last)) & MASK_24;
                responder.gap_reported = false;
                // The response to a READ or an atomic is its acknowledgement.
                let owed = header.ack_request || responder.verdict.is_some();
                let plain = matches!(header.kind, Kind::Send | Kind::Write);
                responder.verdict = (owed && plain).then_some(Syndrome::Ack);
            }
            Err(refusal) => self.refuse(refusal),
        }
    }

    fn in_reliable_sequence(&mut self, header: &Header) -> bool {
        let responder = &mut self.qp.responder;
        match distance(header.psn, responder.expected) {
            0 => return true,
            1.. if responder.gap_reported => {}
            1.. => {
                responder.gap_reported = true;
                responder.verdict = Some(Syndrome::Nak(Nak::Sequence));
            }
            _ if matches!(header.kind, Kind::Send | Kind::Write) => {
                responder.verdict.get_or_insert(Syndrome::Ack);
            }
            _ => self.repeat(header),
        }
        false
    }

    /// On UC a gap loses the message, and any first packet starts a new one.
    fn in_unreliable_sequence(&mut self, header: &Header) -> bool {
        let responder = &mut self.qp.responder;
        if header.first || header.psn != responder.expected {
            responder.message = None;
        }
        header.first || responder.message.is_some()
    }

    /// Carries out the expected packet, and says how many sequence numbers it takes.
    fn execute(&mut self, envelope: &Envelope, packet: &Packet<'_>) -> Result<u32, Refusal> {
        let (header, length) = (&packet.header, packet.payload.len() as u32);
        let mut message = match self.qp.responder.message {
            None if header.first => Message {
                kind: header.kind,
                received: 0,
                remote: header.remote,
                length: header.length,
            },
            Some(message) if !header.first && message.kind == header.kind => message,
            _ => return Err(Refusal::Invalid),
        };
        let shortest = if header.last {
            u32::from(!header.first)
        } else {
            self.mtu()
        };
        let longest = message.length.max(message.received + length);
        let needed = match header.kind {
            Kind::Write => Access::REMOTE_WRITE,
            Kind::Read => Access::REMOTE_READ,
            Kind::CompareSwap | Kind::FetchAdd => Access::REMOTE_ATOMIC,
            _ => Access::empty(),
        };
        if !(shortest..=self.mtu()).contains(&length)
            || longest > self.model.limits.max_message_size
            || !self.qp.settings.access.contains(needed)
        {
            return Err(Refusal::Invalid);
        }
        match header.kind {
            Kind::Send => self.receive_part(envelope, packet, message.received)?,
            Kind::Write => self.write(envelope, packet, &message)?,
            _ => return self.fetch(header),
        }
        message.received += length;
        self.qp.responder.message = (!header.last).then_some(message);
        Ok(1)
    }

    fn write(
        &mut self,
        envelope: &Envelope,
        packet: &Packet<'_>,
        message: &Message,
    ) -> Result<(), Refusal> {
        let (header, left) = (&packet.header, (message.length - message.received) as usize);
        if packet.payload.len() > left || header.last != (packet.payload.len() == left) {
            return Err(Refusal::Invalid);
        }
        if header.immediate.is_some() {
            self.hold_receive()?;
        }
        // An empty WRITE names no memory, so its key is not checked.
        if message.length > 0 {
            let found = self.domain().find(
                message.remote,
                message.length as usize,
                Access::REMOTE_WRITE,
            );
            let (memory, offset) = found.ok_or(match header.immediate {
                Some(_) if self.is_reliable() => Refusal::Receive(Status::LocalAccess),
                _ => Refusal::Access,
            })?;
            memory.write(offset + message.received as usize, packet.payload);
        }
        if let Some(immediate) = header.immediate {
            let kind = ReceiveKind::WriteWithImmediate(immediate);
            self.finish_receive(envelope, header, kind, message.length, None);
        }
        Ok(())
    }

    /// Accepts a READ or an atomic. A READ's data is read only as it is sent, so a later WRITE can
    /// overtake it unless that is fenced.
    fn fetch(&mut self, header: &Header) -> Result<u32, Refusal> {
        let fetches = &mut self.qp.responder.fetches;
        if fetches.len() >= self.qp.settings.max_dest_rd_atomic.into() {
            fetches
                .pop_front_if(|oldest| oldest.answered)
                .ok_or(Refusal::Invalid)?;
        }
        let (remote, length) = (header.remote, header.length);
        let answer = if header.kind == Kind::Read {
            let found = self
                .domain()
                .find(remote, length as usize, Access::REMOTE_READ);
            if length > 0 && found.is_none() {
                return Err(Refusal::Access);
            }
            Answer::Read { remote, length }
        } else {
            Answer::Atomic(self.atomic(header)?)
        };
        let packets = packets_for(length, self.mtu());
        self.qp
            .responder
            .fetches
            .push_back(Fetch::new(header.psn, packets, answer));
        Ok(packets)
    }

    /// Atomic among this device's operations, all of which run under one lock.
    fn atomic(&self, header: &Header) -> Result<u64, Refusal> {
        if !header.remote.address.is_multiple_of(8) {
            return Err(Refusal::Invalid);
        }
        let target = self
            .domain()
            .find(header.remote, size_of::<u64>(), Access::REMOTE_ATOMIC);
        let (memory, offset) = target.ok_or(Refusal::Access)?;
        let found: u64 = memory.get(offset);
        match header.kind {
            Kind::FetchAdd => memory.put(offset, &found.wrapping_add(header.operand)),
            _ if found == header.compare => memory.put(offset, &header.operand),
            _ => {}
        }
        Ok(found)
    }

    pub(super) fn refuse(&mut self, refusal: Refusal) {
        self.counters.out_of_buffer += u64::from(matches!(refusal, Refusal::NotReady));
        let nak = match refusal {
            Refusal::Receive(Status::LocalLength) => Nak::InvalidRequest,
            Refusal::Receive(Status::LocalAccess) => Nak::RemoteAccess,
            Refusal::Receive(_) => Nak::RemoteOperation,
            _ if !self.is_reliable() => return self.qp.responder.message = None,
            Refusal::Invalid => Nak::InvalidRequest,
            Refusal::Access => Nak::RemoteAccess,
            Refusal::NotReady => {
                self.qp.responder.gap_reported = true;
                let timer = self.qp.settings.min_rnr_timer;
                return self.qp.responder.verdict = Some(Syndrome::NotReady(timer));
            }
        };
        if self.is_reliable() {
            // Earlier READs are answered first, so that the failure lands on the right request.
            self.qp.responder.verdict = Some(Syndrome::Nak(nak));
            self.reply();
        }
        match refusal {
            Refusal::Receive(status) => {
                self.qp.state = QpState::Error;
                if let Some(work) = self.qp.responder.receive.take() {
                    self.complete(Queue::Receive, work.cookie, Outcome::Failed(status), None);
                }
            }
            Refusal::Access => self.break_down(event::QP_ACCESS_ERR),
            _ => self.break_down(event::QP_REQ_ERR),
        }
    }
}
