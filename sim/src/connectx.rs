//! Reading the parts of a WQE that mlx4 and mlx5 have in common.

use std::ops::Range;

use rdma_providers::connectx::layout::{
    AtomicOperands, DataSegment, RemoteAddress, TERMINATOR_KEY, UNIT, opcode,
};
use rdma_sys::endian::Be32;
use zerocopy::FromBytes;

use crate::frontend::{Operation, Pinned, Remote, Segment, Segments};

pub fn segment(data: DataSegment) -> Segment {
    const LENGTH_OF_ZERO: u32 = 1 << 31;
    Segment {
        address: data.address.get(),
        length: match data.length.get() {
            0 => LENGTH_OF_ZERO,
            length => length,
        },
        key: data.key.get(),
    }
}

/// The device reads to the end of a receive's slot unless the list ends, so stale segments count.
pub fn read_segments(ring: &Pinned, bytes: Range<usize>) -> Segments {
    (bytes.step_by(UNIT))
        .map(|offset| segment(ring.get(offset)))
        .take_while(|segment| segment.key != TERMINATOR_KEY)
        .collect()
}

/// How far a word of a doorbell record is past `fetched`.
pub fn posted(record: &Pinned, word: usize, fetched: u16) -> u16 {
    (record.get::<Be32>(word).get() as u16).wrapping_sub(fetched)
}

/// A WQE, and how much of it has been read.
pub struct Reader<'a> {
    pub wqe: &'a [u8],
    pub offset: usize,
}

impl Reader<'_> {
    pub fn peek<T: FromBytes>(&self) -> Option<T> {
        Some(T::read_from_prefix(self.wqe.get(self.offset..)?).ok()?.0)
    }

    pub fn take<T: FromBytes>(&mut self) -> Option<T> {
        self.peek().inspect(|_| self.offset += size_of::<T>())
    }

    fn remote(&mut self) -> Option<Remote> {
        let remote: RemoteAddress = self.take()?;
        (remote.reserved == 0).then_some(Remote {
            address: remote.address.get(),
            key: remote.key.get(),
        })
    }

    pub fn operation(&mut self, opcode: u8, immediate: u32) -> Option<Operation> {
        let immediate =
            matches!(opcode, opcode::SEND_IMMEDIATE | opcode::WRITE_IMMEDIATE).then_some(immediate);
        Some(match opcode {
            opcode::NOP => Operation::Nop,
            opcode::SEND | opcode::SEND_IMMEDIATE => Operation::Send { immediate },
            opcode::WRITE | opcode::WRITE_IMMEDIATE => Operation::Write {
                remote: self.remote()?,
                immediate,
            },
            opcode::READ => Operation::Read {
                remote: self.remote()?,
            },
            opcode::COMPARE_SWAP => {
                let (remote, operands) = (self.remote()?, self.take::<AtomicOperands>()?);
                Operation::CompareSwap {
                    remote,
                    compare: operands.compare.get(),
                    swap: operands.swap_or_add.get(),
                }
            }
            opcode::FETCH_ADD => Operation::FetchAdd {
                remote: self.remote()?,
                add: self.take::<AtomicOperands>()?.swap_or_add.get(),
            },
            _ => return None,
        })
    }
}
