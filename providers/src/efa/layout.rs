//! The bytes of EFA's WQEs, CQEs and doorbells. Every field is little-endian, as the host is.

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const WQE_BYTES: usize = 64;
pub const MAX_INLINE: usize = 32;
pub const MAX_SEND_SEGMENTS: usize = 2;
/// A local key has 24 bits.
pub const KEY_MASK: u32 = (1 << 24) - 1;
/// In a CQE, a sender for which the device has no address handle.
pub const NO_HANDLE: u16 = u16::MAX;

/// A send WQE.
#[repr(C, align(16))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct SendWqe {
    /// Comes back in the CQE.
    pub id: u16,
    /// An [`opcode`], and bits of [`kind`].
    pub kind: u8,
    /// Bits of [`control`].
    pub control: u8,
    pub queue_pair: u16,
    /// Bytes if the data is inline; else local segments.
    pub count: u16,
    pub immediate: u32,
    pub address_handle: u16,
    pub reserved: u16,
    pub q_key: u32,
    pub unused: [u32; 3],
    /// A SEND's segments or inline data; or the remote range of a READ or WRITE, then the local.
    pub data: [Range; 2],
}

/// Local or remote memory in a send WQE.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Range {
    pub length: u32,
    pub key: u32,
    pub address: u64,
}

/// One segment of a receive WQE, which is a run of these.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct ReceiveSegment {
    pub address: u64,
    /// Comes back in the CQE. It is set in the first segment only.
    pub id: u16,
    pub length: u16,
    /// The key, with [`FIRST`](Self::FIRST) and [`LAST`](Self::LAST).
    pub key: u32,
}

impl ReceiveSegment {
    pub const FIRST: u32 = 1 << 30;
    pub const LAST: u32 = 1 << 31;
}

/// A CQE in its longer form. A send's has nothing after `queue_pair`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Cqe {
    pub id: u16,
    pub status: u8,
    /// Bits of [`flag`].
    pub flags: u8,
    pub queue_pair: u16,
    pub length: u16,
    pub address_handle: u16,
    pub source_queue_pair: u16,
    pub immediate: u32,
    /// For a WRITE, the upper half of its length. With [`NO_HANDLE`], the sender's GID.
    pub tail: [u8; 16],
}

/// The size of a CQE without its tail.
pub const SHORT_CQE_BYTES: usize = std::mem::offset_of!(Cqe, tail);

const _: () = assert!(size_of::<SendWqe>() == WQE_BYTES && size_of::<Cqe>() == 32);

pub mod opcode {
    pub const SEND: u8 = 0;
    pub const READ: u8 = 1;
    pub const WRITE: u8 = 2;
}

pub mod kind {
    pub const OPCODE_MASK: u8 = 0x0f;
    pub const IMMEDIATE: u8 = 1 << 4;
    pub const INLINE: u8 = 1 << 5;
    /// Set in every WQE.
    pub const META: u8 = 1 << 7;
}

pub mod control {
    /// 0 on the ring's first lap.
    pub const PHASE: u8 = 1;
    /// First, last and signalled, all of which every WQE is.
    pub const ALWAYS: u8 = 0b111 << 2;
}

pub mod flag {
    /// 1 on the ring's first lap.
    pub const PHASE: u8 = 1;
    pub const QUEUE_MASK: u8 = 3 << 1;
    pub const SEND_QUEUE: u8 = 1 << 1;
    pub const RECEIVE_QUEUE: u8 = 2 << 1;
    pub const IMMEDIATE: u8 = 1 << 3;
    pub const OPCODE_SHIFT: u8 = 4;
    pub const OPCODE_MASK: u8 = 7 << OPCODE_SHIFT;
    /// A WRITE's immediate that took no receive, on a queue pair that asked for that.
    pub const UNSOLICITED: u8 = 1 << 7;
}

pub mod status {
    pub const OK: u8 = 0;
    pub const FLUSHED: u8 = 1;
    pub const INTERNAL: u8 = 2;
    pub const UNSUPPORTED: u8 = 3;
    pub const BAD_ADDRESS_HANDLE: u8 = 4;
    pub const BAD_LOCAL_KEY: u8 = 5;
    pub const BAD_LOCAL_LENGTH: u8 = 6;
    pub const BAD_REMOTE_KEY: u8 = 7;
    pub const REMOTE_ABORT: u8 = 8;
    pub const BAD_QUEUE_PAIR: u8 = 9;
    pub const NOT_READY: u8 = 10;
    pub const BAD_REMOTE_LENGTH: u8 = 11;
    pub const BAD_RESPONSE: u8 = 12;
    /// The peer has stopped answering.
    pub const UNRESPONSIVE: u8 = 13;
    /// The peer has no address handle for this device, and READ and WRITE need one.
    pub const UNKNOWN_PEER: u8 = 14;
    /// The peer has never answered.
    pub const UNREACHABLE: u8 = 15;
    pub const FEATURE_MISMATCH: u8 = 18;
}

/// A completion queue's doorbell. The low 16 bits count the CQEs consumed from all its sub-CQs.
pub mod cq_doorbell {
    /// Two bits count the events that were read.
    pub const EVENTS_SHIFT: u32 = 29;
    pub const EVENTS_MASK: u32 = 3 << EVENTS_SHIFT;
    pub const ARM: u32 = 1 << 31;
}
