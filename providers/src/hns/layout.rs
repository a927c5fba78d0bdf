//! Where each field lies in a WQE, a CQE or a doorbell. All are made of little-endian words.

/// `hw_ver` of a HIP08 chip. Every later one behaves as a HIP09.
pub const HIP08: u32 = 0x100;
pub const HIP09: u32 = 0x130;

/// Rings are sized in these, whatever the CPU's page size.
pub const HARDWARE_PAGE: usize = 4096;
/// The fewest entries of a send, receive or completion ring.
pub const MIN_ENTRIES: u32 = 64;
pub const MAX_SERVICE_LEVEL: u8 = 7;
/// A traffic class's DSCP, which is what a RoCE v2 WQE holds, starts at this bit.
pub const DSCP_SHIFT: u32 = 2;

/// Some bits of one 32-bit word of a descriptor.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    word: usize,
    shift: u32,
    width: u32,
}

impl Field {
    /// `width` bits from `bit`, which counts from the start of the descriptor.
    const fn at(bit: u32, width: u32) -> Self {
        assert!(bit % 32 + width <= 32);
        Self {
            word: bit as usize / 32,
            shift: bit % 32,
            width,
        }
    }

    /// The byte offset of its word.
    #[inline(always)]
    pub const fn offset(self) -> usize {
        self.word * size_of::<u32>()
    }

    /// Its bits within its word.
    #[inline(always)]
    pub const fn mask(self) -> u32 {
        u32::MAX >> (32 - self.width) << self.shift
    }

    /// Its word, holding as much of `value` as fits and nothing else.
    #[inline(always)]
    pub const fn with(self, value: u32) -> u32 {
        (value << self.shift) & self.mask()
    }

    /// Like [`with`](Self::with), for the aligned pair of words that it lies in.
    #[inline(always)]
    pub const fn pair_with(self, value: u32) -> u64 {
        (self.with(value) as u64) << (self.word % 2 * 32)
    }

    /// Its value, given its word.
    #[inline(always)]
    pub const fn of(self, word: u32) -> u32 {
        (word & self.mask()) >> self.shift
    }

    #[inline(always)]
    pub const fn get(self, words: &[u32]) -> u32 {
        self.of(words[self.word])
    }

    #[inline(always)]
    pub const fn set(self, words: &mut [u32], value: u32) {
        words[self.word] = words[self.word] & !self.mask() | self.with(value);
    }
}

/// A scatter/gather entry.
pub mod segment {
    use super::Field;

    pub const BYTES: usize = 16;
    pub const LENGTH: Field = Field::at(0, 32);
    pub const KEY: Field = Field::at(32, 32);
    pub const ADDRESS_OFFSET: usize = 8;
    /// The length that ends a receive's list on HIP08.
    pub const END_OF_LIST: u32 = 1 << 31;
}

/// What RC and UD send WQEs have in common.
pub mod wqe {
    use super::Field;

    pub const BYTES: usize = 64;
    pub const OPCODE: Field = Field::at(0, 5);
    /// Set on the first lap of the ring, clear on the second, and so on.
    pub const OWNER: Field = Field::at(7, 1);
    pub const SIGNALED: Field = Field::at(8, 1);
    pub const FENCE: Field = Field::at(9, 1);
    /// Waits for all earlier requests. It is how a fence is asked for.
    pub const STRONG_ORDER: Field = Field::at(10, 1);
    pub const SOLICITED: Field = Field::at(11, 1);
    pub const INLINE: Field = Field::at(12, 1);
    pub const LENGTH: Field = Field::at(32, 32);
    pub const IMMEDIATE: Field = Field::at(64, 32);
    pub const SEGMENTS: Field = Field::at(120, 8);
    /// Where the WQE's share of the extension ring starts.
    pub const FIRST_EXTENDED: Field = Field::at(128, 24);
    /// The inline data is in the extension ring.
    pub const INLINE_EXTENDED: Field = Field::at(159, 1);

    /// The WQE is its own doorbell, and the next three fields count.
    pub const DIRECT: Field = Field::at(31, 1);
    pub const DIRECT_LEVEL_LOW: Field = Field::at(5, 2);
    pub const DIRECT_LEVEL_HIGH: Field = Field::at(13, 2);
    pub const DIRECT_PRODUCER: Field = Field::at(15, 16);
}

/// The opcodes of send WQEs, which their CQEs repeat.
pub mod opcode {
    pub const SEND: u32 = 0;
    pub const SEND_WITH_IMMEDIATE: u32 = 2;
    pub const WRITE: u32 = 3;
    pub const WRITE_WITH_IMMEDIATE: u32 = 4;
    pub const READ: u32 = 5;
    pub const COMPARE_SWAP: u32 = 6;
    pub const FETCH_ADD: u32 = 7;
}

/// The rest of an RC send WQE.
pub mod rc {
    use super::Field;

    pub const REMOTE_KEY: Field = Field::at(160, 32);
    pub const REMOTE_ADDRESS_OFFSET: usize = 24;
    /// The first segments, or short inline data.
    pub const PAYLOAD_OFFSET: usize = 32;
    pub const INNER_SEGMENTS: usize = 2;
    pub const INNER_INLINE: usize = 32;
    /// An atomic's operands take the place of the second segment.
    pub const SWAP_OR_ADD_OFFSET: usize = 48;
    pub const COMPARE_OFFSET: usize = 56;
}

/// The rest of a UD send WQE, whose segments are all in the extension ring.
pub mod ud {
    use super::Field;

    pub const DOMAIN: Field = Field::at(96, 24);
    pub const UDP_SOURCE_PORT: Field = Field::at(176, 16);
    pub const Q_KEY: Field = Field::at(192, 32);
    pub const QUEUE_PAIR: Field = Field::at(224, 24);

    /// The second half of the WQE depends only on the route.
    pub const ROUTE_OFFSET: usize = 32;
    pub const HOP_LIMIT: Field = Field::at(272, 8);
    pub const TRAFFIC_CLASS: Field = Field::at(280, 8);
    pub const FLOW_LABEL: Field = Field::at(288, 20);
    pub const SERVICE_LEVEL: Field = Field::at(308, 4);
    pub const MAC_OFFSET: usize = 40;
    pub const SOURCE_GID_INDEX: Field = Field::at(368, 8);
    pub const GID_OFFSET: usize = 48;

    /// The offset of each byte of short inline data, in fields that it has no use for.
    pub const INNER_INLINE: [usize; 8] = [6, 7, 15, 16, 17, 18, 20, 21];
}

pub mod cqe {
    use super::Field;

    /// The size on HIP08. On HIP09 as much again follows, for a payload.
    pub const BYTES: usize = 32;
    pub const WIDE_BYTES: usize = 64;
    pub const OPCODE: Field = Field::at(0, 5);
    /// The payload has replaced the receive's WQE.
    pub const PAYLOAD_IN_WQE: Field = Field::at(5, 1);
    pub const IS_RECEIVE: Field = Field::at(6, 1);
    /// Set on the first lap of the ring, clear on the second, and so on.
    pub const OWNER: Field = Field::at(7, 1);
    pub const STATUS: Field = Field::at(8, 8);
    pub const WQE_INDEX: Field = Field::at(16, 16);
    pub const IMMEDIATE: Field = Field::at(32, 32);
    pub const PAYLOAD_IN_CQE: Field = Field::at(88, 2);
    pub const QUEUE_PAIR: Field = Field::at(96, 24);
    pub const SUB_STATUS: Field = Field::at(120, 8);
    pub const LENGTH: Field = Field::at(128, 32);
    pub const PACKET_TYPE: Field = Field::at(208, 2);
    pub const SOURCE_QUEUE_PAIR: Field = Field::at(224, 24);
    pub const SERVICE_LEVEL: Field = Field::at(248, 3);
    pub const HAS_HEADER: Field = Field::at(254, 1);
}

/// The opcodes of receive CQEs.
pub mod received {
    pub const WRITE_WITH_IMMEDIATE: u32 = 0;
    pub const SEND: u32 = 1;
    pub const SEND_WITH_IMMEDIATE: u32 = 2;
    pub const SEND_WITH_INVALIDATE: u32 = 3;
}

/// The values of [`cqe::PACKET_TYPE`].
pub mod packet_type {
    pub const ROCE_V1: u32 = 0;
    pub const ROCE_V2_IPV4: u32 = 1;
    pub const ROCE_V2_IPV6: u32 = 2;
    pub const UNDEFINED: u32 = 3;
}

/// The values of [`cqe::STATUS`].
pub mod status {
    pub const SUCCESS: u32 = 0;
    pub const LOCAL_LENGTH: u32 = 0x01;
    pub const LOCAL_QP_OPERATION: u32 = 0x02;
    pub const LOCAL_PROTECTION: u32 = 0x04;
    pub const FLUSHED: u32 = 0x05;
    pub const MEMORY_MANAGEMENT: u32 = 0x06;
    pub const BAD_RESPONSE: u32 = 0x10;
    pub const LOCAL_ACCESS: u32 = 0x11;
    pub const REMOTE_INVALID_REQUEST: u32 = 0x12;
    pub const REMOTE_ACCESS: u32 = 0x13;
    pub const REMOTE_OPERATION: u32 = 0x14;
    pub const RETRY_EXCEEDED: u32 = 0x15;
    pub const RNR_RETRY_EXCEEDED: u32 = 0x16;
    pub const REMOTE_ABORTED: u32 = 0x22;
    /// A datagram was too long for its receive. The queue pair carries on.
    pub const GENERAL: u32 = 0x23;
    pub const XRC_VIOLATION: u32 = 0x24;
}

/// A doorbell: one 64-bit store that names its queue, so that all queues can share a register.
pub mod doorbell {
    use super::Field;

    /// The register's offset in the context's page.
    pub const REGISTER: usize = 0x230;
    /// The size of a queue pair's own mapping, whose start takes doorbells and direct WQEs.
    pub const DIRECT_PAGE_BYTES: usize = 1 << 16;

    pub const QUEUE: Field = Field::at(0, 24);
    pub const COMMAND: Field = Field::at(24, 4);
    pub const PRODUCER: Field = Field::at(32, 16);
    pub const SERVICE_LEVEL: Field = Field::at(48, 3);
    pub const CONSUMER: Field = Field::at(32, 24);
    pub const SOLICITED_ONLY: Field = Field::at(56, 1);
    pub const SEQUENCE: Field = Field::at(57, 2);

    pub const SEND: u32 = 0;
    pub const RECEIVE: u32 = 1;
    pub const SHARED_RECEIVE: u32 = 2;
    pub const CONSUMED: u32 = 3;
    pub const ARM: u32 = 4;

    /// The half of a doorbell that never changes.
    pub const fn naming(command: u32, queue: u32) -> u64 {
        COMMAND.pair_with(command) | QUEUE.pair_with(queue)
    }
}
