//! Rewriting new CQEs to say what the software NIC never would: every error code, and any origin.
//!
//! The offsets here come from rdma-core's headers, not from our providers' layouts.

use std::ops::Range;

use rdma_sys::DriverKind;

use super::Script;
use crate::record::{Action, Region};

/// Codes from this one on have no meaning on any family.
const FIRST_UNKNOWN_CODE: u8 = 0x24;

/// Where a completion queue's entries lie.
pub struct Slots {
    stride: usize,
    /// The part of a slot that is the entry.
    entry: Range<usize>,
}

impl Slots {
    pub fn new(family: &DriverKind, capacity: u32, ring_bytes: usize) -> Self {
        let stride = ring_bytes / capacity.next_power_of_two().max(2) as usize;
        let entry = match (family, stride) {
            (DriverKind::Mlx5, _) => stride - 64..stride,
            (DriverKind::Mlx4, 64) => 32..64,
            _ => 0..32,
        };
        Self { stride, entry }
    }
}

/// The bytes of an entry that may be changed.
enum Open {
    Error { code: usize, vendor_code: usize },
    Origin(Range<usize>),
    Nothing,
}

fn open_bytes(family: &DriverKind, entry: &[u8]) -> Open {
    const MLX5_SCATTER: u8 = 0x0c;
    const MLX4_SEND: u8 = 0x40;
    const HNS_RECEIVE: u8 = 0x40;
    match family {
        DriverKind::Mlx5 => match entry[63] >> 4 {
            13 | 14 => Open::Error {
                code: 55,
                vendor_code: 54,
            },
            1..=3 if entry[63] & MLX5_SCATTER == 0 => Open::Origin(22..28),
            _ => Open::Nothing,
        },
        DriverKind::Mlx4 => match entry[31] & 0x1f {
            0x1e => Open::Error {
                code: 27,
                vendor_code: 26,
            },
            _ if entry[31] & MLX4_SEND == 0 => Open::Origin(8..16),
            _ => Open::Nothing,
        },
        _ => match entry[1] {
            1.. => Open::Error {
                code: 1,
                vendor_code: 15,
            },
            _ if entry[0] & HNS_RECEIVE != 0 => Open::Origin(26..32),
            _ => Open::Nothing,
        },
    }
}

impl Script {
    /// Forges the CQEs that the last action wrote.
    pub(super) fn forge_completions(&mut self) {
        for mut line in self.turns.last().unwrap().effects.early.clone() {
            let Region::CqRing(cq) = line.region else {
                continue;
            };
            let (Slots { stride, entry }, before) = (&self.cqs[cq], line.bytes.clone());
            let starts = (0..before.len()).step_by(entry.len());
            for start in starts.filter(|start| (line.offset + start) % stride == entry.start) {
                let bytes = &mut line.bytes[start..start + entry.len()];
                match open_bytes(&self.family, bytes) {
                    Open::Error { code, vendor_code } => {
                        let last = if self.rng.u8(..8) == 0 {
                            u8::MAX
                        } else {
                            FIRST_UNKNOWN_CODE
                        };
                        (bytes[code], bytes[vendor_code]) =
                            (self.rng.u8(1..=last), self.rng.u8(..));
                    }
                    Open::Origin(range) => self.rng.fill(&mut bytes[range]),
                    Open::Nothing => {}
                }
            }
            if line.bytes != before {
                self.act(Action::Poke {
                    region: line.region,
                    offset: line.offset,
                    bytes: line.bytes,
                });
            }
        }
    }
}
