//! Filling and completing receive WQEs.

use super::Turn;
use super::regions::total_length;
use super::responder::Refusal;
use crate::frontend::{
    Link, Outcome, PacketType, Queue, ReceiveKind, Received, Segment, Sender, Status, Transport,
};
use crate::wire::{Envelope, Header, PREFIX_BYTES, Packet};

impl Turn<'_> {
    /// Makes sure that a receive WQE is at hand.
    pub(super) fn hold_receive(&mut self) -> Result<(), Refusal> {
        if self.qp.responder.receive.is_none() {
            let work = match self.qp.init.srq {
                Some(srq) => self.file.next_shared_receive(srq),
                None => self.file.context.next_receive(self.qp.init.number),
            };
            self.qp.responder.receive = Some(work.ok_or(Refusal::NotReady)?);
        }
        Ok(())
    }

    fn receive_segments(&self) -> &[Segment] {
        self.qp
            .responder
            .receive
            .as_ref()
            .map_or(&[], |work| &work.segments)
    }

    /// The keys in a shared queue's WQEs are of that queue's protection domain.
    fn fill(&self, offset: u32, bytes: &[u8]) -> Result<(), Refusal> {
        let mut domain = self.domain();
        if let Some(srq) = self.qp.init.srq.and_then(|srq| self.file.srqs.get(&srq)) {
            domain.pd = srq.pd;
        }
        domain
            .scatter(self.receive_segments(), offset, bytes)
            .map_err(Refusal::Receive)
    }

    /// Takes one packet of a SEND, which goes `offset` bytes into the buffer.
    pub(super) fn receive_part(
        &mut self,
        envelope: &Envelope,
        packet: &Packet<'_>,
        offset: u32,
    ) -> Result<(), Refusal> {
        let Packet { header, payload } = *packet;
        self.hold_receive()?;
        let end = offset + payload.len() as u32;
        if u64::from(end) > total_length(self.receive_segments()) {
            return Err(Refusal::Receive(Status::LocalLength));
        }
        let inline = offset == 0 && header.last && {
            let limit = self
                .file
                .context
                .inline_limit(self.qp.init.number, Queue::Receive);
            (1..=limit).contains(&payload.len())
        };
        if !inline {
            self.fill(offset, payload)?;
        }
        if header.last {
            let kind = header
                .immediate
                .map_or(ReceiveKind::Send, ReceiveKind::SendWithImmediate);
            self.finish_receive(envelope, &header, kind, end, inline.then_some(payload));
        }
        Ok(())
    }

    pub(super) fn receive_datagram(
        &mut self,
        envelope: &Envelope,
        packet: &Packet<'_>,
        wire_length: usize,
    ) {
        let Packet { header, payload } = packet;
        if header.qkey != self.qp.settings.qkey || payload.len() > self.mtu() as usize {
            return;
        }
        let (prefix, start) = match self.port.link {
            Link::Ethernet if !header.global => envelope.ip_header(wire_length),
            _ => {
                let gids = [envelope.source, envelope.destination].map(|at| self.port.gid(at));
                let start = if header.global { 0 } else { PREFIX_BYTES };
                (envelope.infiniband_header(gids, wire_length), start)
            }
        };
        let received = (self.hold_receive())
            .and_then(|()| self.fill(start as u32, &prefix[start..]))
            .and_then(|()| self.receive_part(envelope, packet, PREFIX_BYTES as u32));
        match received {
            Err(Refusal::Receive(Status::LocalLength))
                if self.model.quirks.survives_long_datagrams =>
            {
                if let Some(work) = self.qp.responder.receive.take() {
                    let outcome = Outcome::Failed(Status::DatagramTooLong);
                    self.complete(Queue::Receive, work.cookie, outcome, None);
                }
            }
            Err(refusal) => self.refuse(refusal),
            Ok(()) => {}
        }
    }

    pub(super) fn finish_receive(
        &mut self,
        envelope: &Envelope,
        header: &Header,
        kind: ReceiveKind,
        length: u32,
        inline: Option<&[u8]>,
    ) {
        let packet_type = match self.port.link {
            Link::InfiniBand | Link::Efa => PacketType::InfiniBand,
            Link::Ethernet if header.global => PacketType::RoceV1,
            Link::Ethernet if envelope.source.is_ipv4() => PacketType::RoceV2Ipv4,
            Link::Ethernet => PacketType::RoceV2Ipv6,
        };
        let sender = Sender {
            qp: match header.transport {
                Transport::Ud => header.source_qp,
                _ => self.qp.settings.destination_qp,
            },
            gid: self.port.gid(envelope.source),
            lid: self.port.lid(envelope.source),
            service_level: header.service_level,
            global: header.global || self.port.link == Link::Ethernet,
            packet_type,
        };
        let received = Received {
            kind,
            length,
            solicited: header.solicited,
            sender,
        };
        if let Some(work) = self.qp.responder.receive.take() {
            self.complete(
                Queue::Receive,
                work.cookie,
                Outcome::Received(received),
                inline,
            );
        }
    }
}
