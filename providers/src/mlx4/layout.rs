//! The bytes that driver and device share. The software NIC reads the same definitions.

use rdma_sys::endian::{Be16, Be32};

use crate::connectx::layout::layouts;
pub use crate::connectx::layout::{
    AtomicOperands, DataSegment, INLINE_FLAG, RemoteAddress, SharedLink, UNIT, opcode,
};

/// The device fetches WQEs in pieces of this size, which inline data may not cross.
pub const CHUNK: usize = 64;
/// How far past the latest send WQE the device may fetch.
pub const PREFETCH_BYTES: usize = 2048;
/// The first word of a chunk that the device must not use if it has fetched it early.
pub const STAMP: u32 = u32::MAX;
/// The longest send WQE: its size field has six bits.
pub const MAX_WQE_BYTES: usize = control::SIZE_MASK as usize * UNIT;
pub const QUEUE_PAIR_MASK: u32 = (1 << 24) - 1;

/// The pages that a context can map, as multiples of the page size.
pub mod page {
    pub const DOORBELLS: usize = 0;
    pub const BLUEFLAME: usize = 1;
}

/// Offsets in the doorbell page.
pub mod register {
    /// Takes a queue pair's number, shifted by [`QUEUE_PAIR_SHIFT`].
    pub const SEND: usize = 0x14;
    pub const QUEUE_PAIR_SHIFT: u32 = 8;
    pub const ARM: usize = 0x20;
}

/// A request for a completion event, in a CQ's record and in the doorbell.
pub mod arm {
    /// Where it lies in the record, after the consumer's position.
    pub const RECORD_OFFSET: usize = 4;
    pub const SOLICITED: u32 = 1 << 24;
    pub const ANY: u32 = 2 << 24;
    pub const SEQUENCE_SHIFT: u32 = 28;
    pub const SEQUENCE_MASK: u32 = 3;
}

/// The fields of a [`Control`] segment.
pub mod control {
    /// Clear in a valid WQE on the ring's first lap, set on the second, and so on.
    pub const OWNER: u32 = 1 << 31;
    /// Where a WQE sent by BlueFlame has its counter.
    pub const COUNTER_SHIFT: u32 = 8;
    pub const SIZE_MASK: u8 = 0x3f;
    pub const FENCE: u8 = 1 << 6;
    pub const SOLICITED: u32 = 1 << 1;
    pub const SIGNALED: u32 = 3 << 2;
}

/// The fields of a [`DatagramSegment`].
pub mod vector {
    pub const PORT_SHIFT: u32 = 24;
    pub const PORT_MASK: u32 = 3;
    pub const HAS_VLAN: u32 = 1 << 29;
    pub const GLOBAL: u8 = 0x80;
    pub const LEVEL_SHIFT: u32 = 28;
    /// Ethernet has eight priorities where InfiniBand has sixteen service levels.
    pub const PRIORITY_SHIFT: u32 = 29;
    pub const CLASS_SHIFT: u32 = 20;
    pub const FLOW_LABEL_MASK: u32 = (1 << 20) - 1;
    pub const VLAN_PRIORITY_SHIFT: u32 = 13;
}

/// The fields of a [`CompletionEntry`].
pub mod cqe {
    /// Clear in a valid CQE on the ring's first lap, set on the second, and so on.
    pub const OWNER: u8 = 0x80;
    pub const IS_SEND: u8 = 0x40;
    pub const OPCODE_MASK: u8 = 0x1f;
    pub const RECEIVED_WRITE_IMMEDIATE: u8 = 0x00;
    pub const RECEIVED_SEND: u8 = 0x01;
    pub const RECEIVED_SEND_IMMEDIATE: u8 = 0x02;
    /// Marks where the device changed rings. Every send opcode used here is lower.
    pub const RESIZE: u8 = 0x16;
    pub const ERROR: u8 = 0x1e;
    pub const HAS_HEADER: u32 = 1 << 31;
    pub const LEVEL_SHIFT: u32 = 12;
    pub const PRIORITY_SHIFT: u32 = 13;

    /// Where the entry lies in a slot of `stride` bytes.
    pub const fn offset(stride: usize) -> usize {
        if stride == 64 { 32 } else { 0 }
    }
}

layouts! {
    /// The start of every send WQE.
    Control, 16 bytes {
        0 => owner_opcode: Be32,
        /// Needed only by BlueFlame.
        4 => queue_pair: [u8; 3],
        7 => fence_size: u8,
        8 => flags: Be32,
        12 => immediate: Be32,
    }

    DatagramSegment, 48 bytes {
        0 => port_domain: Be32,
        4 => reserved: u8,
        5 => global_path_bits: u8,
        6 => lid: Be16,
        8 => reserved_too: u8,
        9 => source_gid_index: u8,
        10 => rate: u8,
        11 => hop_limit: u8,
        12 => level_class_flow: Be32,
        16 => gid: [u8; 16],
        32 => queue_pair: Be32,
        36 => q_key: Be32,
        40 => vlan: Be16,
        42 => mac: [u8; 6],
    }

    CompletionEntry, 32 bytes {
        0 => queue_pair: Be32,
        4 => immediate: Be32,
        8 => header_source: Be32,
        12 => level_vlan: Be16,
        /// On Ethernet, the start of the sender's MAC.
        14 => lid: Be16,
        16 => status: Be32,
        20 => length: Be32,
        24 => counter: Be16,
        /// This and the syndrome count only in an error CQE.
        26 => vendor_code: u8,
        27 => syndrome: u8,
        28 => reserved: [u8; 3],
        31 => owner_opcode: u8,
    }
}
