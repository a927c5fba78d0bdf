//! Reading a send WQE.

use rdma_providers::mlx4::layout::{
    CHUNK, Control, DatagramSegment, INLINE_FLAG, QUEUE_PAIR_MASK, UNIT, control, opcode, vector,
};
use rdma_sys::endian::Be32;

use super::MAX_READ_SEGMENTS;
use crate::connectx::{Reader, segment};
use crate::engine::Port;
use crate::frontend::{
    Address, Datagram, Link, Operation, Payload, QpInit, Segments, SendWork, Transport,
};
use crate::wire::ip_of;

const PORT: u32 = 1;
const DOMAIN_MASK: u32 = (1 << vector::PORT_SHIFT) - 1;

/// The rest of the WQE. An empty inline segment may stand among data segments.
fn payload(mut reader: Reader<'_>) -> Option<Payload> {
    let (mut segments, mut inline) = (Segments::new(), Vec::new());
    while let Some(first_word) = reader.peek::<Be32>().map(Be32::get) {
        if first_word & INLINE_FLAG == 0 {
            segments.push(segment(reader.take()?));
            continue;
        }
        let start = reader.offset + size_of::<Be32>();
        let end = start + (first_word & !INLINE_FLAG) as usize;
        if end > start.next_multiple_of(CHUNK) {
            return None;
        }
        inline.extend_from_slice(reader.wqe.get(start..end)?);
        reader.offset = end.next_multiple_of(UNIT);
    }
    match (segments.is_empty(), inline.is_empty()) {
        (_, true) => Some(Payload::Segments(segments)),
        (true, false) => Some(Payload::Inline(inline)),
        (false, false) => None,
    }
}

/// What a queue pair's WQEs are read against.
pub(super) struct Decoder {
    number: u32,
    domain: u32,
    transport: Transport,
    link: Link,
}

impl Decoder {
    pub fn new(init: &QpInit, link: Link) -> Self {
        Self {
            number: init.number,
            domain: init.pd,
            transport: init.transport,
            link,
        }
    }

    /// `None` if it is malformed. Only a WQE's own flag signals it, whatever `sq_sig_all` was.
    pub fn decode(&self, wqe: &[u8], counter: u16) -> Option<SendWork> {
        let mut reader = Reader { wqe, offset: 0 };
        let header: Control = reader.take()?;
        let [_, high, low, opcode] = header.owner_opcode.get().to_be_bytes();
        let [a, b, c] = header.queue_pair;
        // BlueFlame's fields may be absent, but not wrong.
        if ![0, counter].contains(&u16::from_be_bytes([high, low]))
            || ![0, self.number].contains(&u32::from_be_bytes([0, a, b, c]))
        {
            return None;
        }
        let datagram = match self.transport {
            Transport::Ud => Some(self.datagram(&reader.take()?, opcode)?),
            _ => None,
        };
        let operation = reader.operation(opcode, header.immediate.get())?;
        let payload = payload(reader)?;
        let suits = match (operation, &payload) {
            (Operation::Nop | Operation::Send { .. } | Operation::Write { .. }, _) => true,
            (_, Payload::Segments(list)) => list.len() <= MAX_READ_SEGMENTS as usize,
            (_, Payload::Inline(_)) => false,
        };
        suits.then_some(SendWork {
            cookie: counter.into(),
            operation,
            payload,
            datagram,
            signalled: header.flags.get() & control::SIGNALED != 0,
            solicited: header.flags.get() & control::SOLICITED != 0,
            fence: header.fence_size & control::FENCE != 0,
        })
    }

    fn datagram(&self, segment: &DatagramSegment, opcode: u8) -> Option<Datagram> {
        let (port_domain, path) = (segment.port_domain.get(), segment.level_class_flow.get());
        let port = port_domain >> vector::PORT_SHIFT & vector::PORT_MASK;
        let global = segment.global_path_bits & vector::GLOBAL != 0;
        // A real frame with a wrong MAC would just be lost.
        let mac = Port::mac_at(ip_of(segment.gid));
        let (level_shift, is_addressed) = match self.link {
            Link::InfiniBand => (vector::LEVEL_SHIFT, true),
            _ => (vector::PRIORITY_SHIFT, global && segment.mac == mac),
        };
        let is_ours = port == PORT && port_domain & DOMAIN_MASK == self.domain;
        (is_ours && (is_addressed || opcode == opcode::NOP)).then_some(Datagram {
            address: Address {
                gid: segment.gid,
                lid: segment.lid.get(),
                global,
                source_gid_index: segment.source_gid_index,
                service_level: (path >> level_shift) as u8,
                traffic_class: (path >> vector::CLASS_SHIFT) as u8,
                hop_limit: segment.hop_limit,
                flow_label: path & vector::FLOW_LABEL_MASK,
            },
            qp: segment.queue_pair.get() & QUEUE_PAIR_MASK,
            qkey: segment.q_key.get(),
        })
    }
}
