//! The packets of `sim:efa`. EFA's real wire protocol is not public, so this format is our own.

use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The longest SEND, which is one packet.
pub(crate) const MAX_MESSAGE_BYTES: u32 = 8928;
pub(crate) const HEADER_BYTES: usize = size_of::<Header>();

/// In the range that InfiniBand leaves to manufacturers, so that a RoCE device drops them.
pub(crate) mod opcode {
    /// A UD SEND, which nothing answers.
    pub const DATAGRAM: u8 = 0xe0;
    pub const SEND: u8 = 0xe1;
    pub const WRITE: u8 = 0xe2;
    pub const READ: u8 = 0xe3;
    /// Repeats a request's header, with a status and any data that was read.
    pub const ANSWER: u8 = 0xe4;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub(crate) struct Header {
    pub opcode: u8,
    pub has_immediate: u8,
    /// A queue pair has one packet at a time on each of its lanes to a peer.
    pub lane: u8,
    /// A CQE's status.
    pub status: u8,
    /// It rises with each packet of a device, apart from those sent again.
    pub sequence: U64,
    pub responder: U16,
    pub requester: U16,
    pub q_key: U32,
    /// The whole range of a READ or a WRITE.
    pub address: U64,
    pub key: U32,
    pub length: U32,
    /// Where this packet's part of it starts.
    pub offset: U32,
    /// For a READ, how many bytes this packet asks for.
    pub immediate: U32,
}

impl Header {
    /// Also returns the payload.
    pub fn parse(bytes: &[u8]) -> Option<(Self, &[u8])> {
        Self::read_from_prefix(bytes)
            .ok()
            .filter(|(header, payload)| {
                (opcode::DATAGRAM..=opcode::ANSWER).contains(&header.opcode)
                    && payload.len() <= MAX_MESSAGE_BYTES as usize
            })
    }

    /// A packet with a payload of zeros.
    pub fn encode(&self, payload: usize) -> Vec<u8> {
        let mut bytes = self.as_bytes().to_vec();
        bytes.resize(HEADER_BYTES + payload, 0);
        bytes
    }

    pub fn immediate(&self) -> Option<u32> {
        (self.has_immediate != 0).then(|| self.immediate.get())
    }
}
