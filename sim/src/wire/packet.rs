//! The InfiniBand transport headers, from the BTH up to but not including the ICRC.

use super::MASK_24;
use crate::frontend::{Remote, Transport};
use smallvec::SmallVec;
use std::ops::Range;

pub(super) const BTH_BYTES: usize = 12;
const MAX_PAYLOAD_BYTES: usize = 4096;

const OPERATION_MASK: u8 = 0x1f;
const SERVICES: [(u8, Transport); 3] = [
    (0x00, Transport::Rc),
    (0x20, Transport::Uc),
    (0x60, Transport::Ud),
];
const SOLICITED: u8 = 0x80;
const MIGRATED: u8 = 0x40;
const PAD_SHIFT: u8 = 4;
const VERSION_MASK: u8 = 0x0f;
const ACK_REQUEST: u32 = 1 << 31;
const DEFAULT_PARTITION: u16 = 0x7fff;
const FULL_MEMBER: u16 = 0x8000;
// UDP has no place for what InfiniBand's link header says, so that rides in reserved bits of the
// BTH, which other receivers ignore and the ICRC leaves out.
const SERVICE_LEVEL_MASK: u8 = 0x0f;
const GLOBAL: u8 = 0x10;

/// What a packet asks for or answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Send,
    Write,
    Read,
    ReadResponse,
    Ack,
    AtomicAck,
    CompareSwap,
    FetchAdd,
}

/// By the opcode's low five bits: the kind, whether it starts a message, whether it ends one, and
/// whether it has an immediate.
const OPERATIONS: [(Kind, bool, bool, bool); 21] = [
    (Kind::Send, true, false, false),
    (Kind::Send, false, false, false),
    (Kind::Send, false, true, false),
    (Kind::Send, false, true, true),
    (Kind::Send, true, true, false),
    (Kind::Send, true, true, true),
    (Kind::Write, true, false, false),
    (Kind::Write, false, false, false),
    (Kind::Write, false, true, false),
    (Kind::Write, false, true, true),
    (Kind::Write, true, true, false),
    (Kind::Write, true, true, true),
    (Kind::Read, true, true, false),
    (Kind::ReadResponse, true, false, false),
    (Kind::ReadResponse, false, false, false),
    (Kind::ReadResponse, false, true, false),
    (Kind::ReadResponse, true, true, false),
    (Kind::Ack, true, true, false),
    (Kind::AtomicAck, true, true, false),
    (Kind::CompareSwap, true, true, false),
    (Kind::FetchAdd, true, true, false),
];

/// Why a responder refuses a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Nak {
    Sequence = 0,
    InvalidRequest = 1,
    RemoteAccess = 2,
    RemoteOperation = 3,
}

/// The verdict in an AETH.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syndrome {
    Ack,
    /// No receive is posted; the code says how long to wait.
    NotReady(u8),
    Nak(Nak),
}

impl Syndrome {
    const VALUE_MASK: u8 = 0x1f;
    const ACK: u8 = 0x00;
    const NOT_READY: u8 = 0x20;
    const NAK: u8 = 0x60;
    const UNLIMITED_CREDIT: u8 = 0x1f;

    fn parse(byte: u8) -> Result<Self, Malformed> {
        match (byte & !Self::VALUE_MASK, byte & Self::VALUE_MASK) {
            (Self::ACK, _) => Ok(Self::Ack),
            (Self::NOT_READY, timer) => Ok(Self::NotReady(timer)),
            (Self::NAK, 0) => Ok(Self::Nak(Nak::Sequence)),
            (Self::NAK, 1) => Ok(Self::Nak(Nak::InvalidRequest)),
            (Self::NAK, 2) => Ok(Self::Nak(Nak::RemoteAccess)),
            (Self::NAK, 3) => Ok(Self::Nak(Nak::RemoteOperation)),
            _ => Err(Malformed::Syndrome),
        }
    }

    fn encode(self) -> u8 {
        match self {
            Self::Ack => Self::ACK | Self::UNLIMITED_CREDIT,
            Self::NotReady(timer) => Self::NOT_READY | timer & Self::VALUE_MASK,
            Self::Nak(code) => Self::NAK | code as u8,
        }
    }
}

/// Why bytes are not a packet that this device takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the packet ends inside a header")]
    Truncated,
    #[error("the opcode is not one of RC, UC or UD that this device knows")]
    Opcode,
    #[error("the transport header's version is not 0")]
    Version,
    #[error("the packet is not of the default partition")]
    Partition,
    #[error("the acknowledgement's syndrome is reserved, or not allowed for its opcode")]
    Syndrome,
    #[error("the payload's length or padding does not suit the opcode")]
    Length,
}

/// Every transport header's fields. The opcode decides which of them travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub transport: Transport,
    pub kind: Kind,
    pub first: bool,
    pub last: bool,
    pub solicited: bool,
    pub ack_request: bool,
    pub service_level: u8,
    /// Whether the packet has a global route header. On Ethernet that makes it RoCE v1.
    pub global: bool,
    pub qp: u32,
    pub psn: u32,
    pub qkey: u32,
    pub source_qp: u32,
    pub remote: Remote,
    /// The length of a whole WRITE or READ.
    pub length: u32,
    /// What an atomic swaps in or adds, or in its answer what it found.
    pub operand: u64,
    pub compare: u64,
    pub syndrome: Syndrome,
    /// How many messages the responder has completed.
    pub msn: u32,
    pub immediate: Option<u32>,
}

impl Header {
    /// The header of a message's only packet.
    pub fn new(transport: Transport, kind: Kind, qp: u32, psn: u32) -> Self {
        Self {
            transport,
            kind,
            first: true,
            last: true,
            solicited: false,
            ack_request: false,
            service_level: 0,
            global: false,
            qp: qp & MASK_24,
            psn: psn & MASK_24,
            qkey: 0,
            source_qp: 0,
            remote: Remote { address: 0, key: 0 },
            length: 0,
            operand: 0,
            compare: 0,
            syndrome: Syndrome::Ack,
            msn: 0,
            immediate: None,
        }
    }

    pub fn is_response(&self) -> bool {
        matches!(self.kind, Kind::ReadResponse | Kind::Ack | Kind::AtomicAck)
    }

    fn has_reth(&self) -> bool {
        self.first && matches!(self.kind, Kind::Write | Kind::Read)
    }

    fn has_atomic_eth(&self) -> bool {
        matches!(self.kind, Kind::CompareSwap | Kind::FetchAdd)
    }

    fn has_aeth(&self) -> bool {
        self.is_response() && (self.first || self.last)
    }

    fn opcode(&self) -> u8 {
        let shape = (self.kind, self.first, self.last, self.immediate.is_some());
        let operation = OPERATIONS.iter().position(|known| *known == shape);
        let service = SERVICES.iter().find(|(_, known)| *known == self.transport);
        let (operation, (service, _)) = operation.zip(service).expect("every header has an opcode");
        service | operation as u8
    }

    /// A packet with this header, and the place in it of a payload of zeros.
    pub fn encode(&self, payload: usize) -> (Vec<u8>, Range<usize>) {
        let pad = payload.next_multiple_of(4) - payload;
        let mut header = SmallVec::<[u8; 64]>::new();
        let mut put = |bytes: &[u8]| header.extend_from_slice(bytes);
        let word = |high: u8, low: u32| (u32::from(high) << 24 | low & MASK_24).to_be_bytes();
        let flags = (u8::from(self.solicited) * SOLICITED) | MIGRATED | (pad as u8) << PAD_SHIFT;
        let link = (u8::from(self.global) * GLOBAL) | self.service_level & SERVICE_LEVEL_MASK;
        put(&[self.opcode(), flags]);
        put(&(FULL_MEMBER | DEFAULT_PARTITION).to_be_bytes());
        put(&word(link, self.qp));
        put(&((u32::from(self.ack_request) * ACK_REQUEST) | self.psn).to_be_bytes());
        if self.transport == Transport::Ud {
            put(&self.qkey.to_be_bytes());
            put(&word(0, self.source_qp));
        }
        if self.has_reth() || self.has_atomic_eth() {
            put(&self.remote.address.to_be_bytes());
            put(&self.remote.key.to_be_bytes());
        }
        if self.has_reth() {
            put(&self.length.to_be_bytes());
        }
        if self.has_atomic_eth() {
            put(&self.operand.to_be_bytes());
            put(&self.compare.to_be_bytes());
        }
        if self.has_aeth() {
            put(&word(self.syndrome.encode(), self.msn));
        }
        if self.kind == Kind::AtomicAck {
            put(&self.operand.to_be_bytes());
        }
        if let Some(immediate) = self.immediate {
            put(&immediate.to_be_bytes());
        }
        let mut bytes = vec![0; header.len() + payload + pad];
        bytes[..header.len()].copy_from_slice(&header);
        (bytes, header.len()..header.len() + payload)
    }
}

/// A well-formed packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Packet<'a> {
    pub header: Header,
    pub payload: &'a [u8],
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Malformed> {
    let (head, rest) = bytes.split_first_chunk().ok_or(Malformed::Truncated)?;
    *bytes = rest;
    Ok(*head)
}

impl<'a> Packet<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> Result<Self, Malformed> {
        let rest = &mut bytes;
        let [opcode, flags] = take(rest)?;
        let partition = u16::from_be_bytes(take(rest)?);
        let destination @ [link, ..] = take::<4>(rest)?;
        let sequence = u32::from_be_bytes(take(rest)?);
        if flags & VERSION_MASK != 0 {
            return Err(Malformed::Version);
        }
        if partition & !FULL_MEMBER != DEFAULT_PARTITION {
            return Err(Malformed::Partition);
        }
        let service = SERVICES
            .iter()
            .find(|(bits, _)| *bits == opcode & !OPERATION_MASK);
        let operation = OPERATIONS.get(usize::from(opcode & OPERATION_MASK));
        let (&(_, transport), &(kind, first, last, has_immediate)) =
            service.zip(operation).ok_or(Malformed::Opcode)?;
        let known = match transport {
            Transport::Rc => true,
            Transport::Uc => matches!(kind, Kind::Send | Kind::Write),
            Transport::Ud => kind == Kind::Send && first && last,
            Transport::Srd => false,
        };
        if !known {
            return Err(Malformed::Opcode);
        }
        let mut header = Header {
            first,
            last,
            solicited: flags & SOLICITED != 0,
            ack_request: sequence & ACK_REQUEST != 0,
            service_level: link & SERVICE_LEVEL_MASK,
            global: link & GLOBAL != 0,
            ..Header::new(transport, kind, u32::from_be_bytes(destination), sequence)
        };
        if transport == Transport::Ud {
            header.qkey = u32::from_be_bytes(take(rest)?);
            header.source_qp = u32::from_be_bytes(take(rest)?) & MASK_24;
        }
        if header.has_reth() || header.has_atomic_eth() {
            header.remote.address = u64::from_be_bytes(take(rest)?);
            header.remote.key = u32::from_be_bytes(take(rest)?);
        }
        if header.has_reth() {
            header.length = u32::from_be_bytes(take(rest)?);
        }
        if header.has_atomic_eth() {
            header.operand = u64::from_be_bytes(take(rest)?);
            header.compare = u64::from_be_bytes(take(rest)?);
        }
        if header.has_aeth() {
            let aeth @ [syndrome, ..] = take::<4>(rest)?;
            header.syndrome = Syndrome::parse(syndrome)?;
            header.msn = u32::from_be_bytes(aeth) & MASK_24;
            if kind != Kind::Ack && header.syndrome != Syndrome::Ack {
                return Err(Malformed::Syndrome);
            }
        }
        if kind == Kind::AtomicAck {
            header.operand = u64::from_be_bytes(take(rest)?);
        }
        if has_immediate {
            header.immediate = Some(u32::from_be_bytes(take(rest)?));
        }
        let pad = usize::from(flags >> PAD_SHIFT & 3);
        let longest = match kind {
            Kind::Send | Kind::Write | Kind::ReadResponse => MAX_PAYLOAD_BYTES,
            _ => 0,
        };
        let fits = (pad..=longest).contains(&rest.len()) && rest.len().is_multiple_of(4);
        if !fits || (pad != 0 && !last) {
            return Err(Malformed::Length);
        }
        let payload = &rest[..rest.len() - pad];
        Ok(Self { header, payload })
    }
}
