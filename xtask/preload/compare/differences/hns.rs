//! Intended differences from libhns.

use rdma_providers::completion::PacketType;
use rdma_providers::driver::Transport;
use rdma_sys::abi::qp_state;

use super::{Difference, copies_of_wqes, is_random_port, origins, same_senders};
use crate::OLD_RELEASE;
use crate::case::{Both, Case, Mismatch, WqeByte};
use crate::record::Region;
use crate::script::Turn;
use crate::step::{Answer, Origin, Step};

const SEGMENTS: usize = 15;
/// A byte and a bit of a send WQE.
const INLINE: (usize, u8) = (1, 0x10);
const INLINE_EXTENDED: (usize, u8) = (19, 0x80);

pub const LIST: &[Difference] = &[
    Difference {
        what: "A completion queue reports one entry more",
        why: "the ring is the same, and the chip uses all of it",
        explains: |case| matches!(case.mismatch, Mismatch::Answer(Both { theirs: Answer::Cq { capacity: theirs }, ours: Answer::Cq { capacity: ours } }) if *ours == theirs + 1),
    },
    Difference {
        what: "The send record is written before the doorbell, not after it",
        why: "a flush from another thread then never sets the chip's count back",
        explains: |case| {
            matches!(
                case.mismatch,
                Mismatch::Byte {
                    region: Region::QpSendRecord(_),
                    at_doorbell: true,
                    ..
                }
            )
        },
    },
    Difference {
        what: "A direct WQE's copy ends after 64 bytes, and the send record is updated",
        why: "on x86-64 libhns copies until it crashes, so its post is abandoned there",
        explains: is_record_of_direct_wqe,
    },
    Difference {
        what: "A direct WQE's copy differs where the WQE does",
        why: "it is a copy of the ring",
        explains: |case| matches!(case.mismatch, Mismatch::Stores(stores) if copies_of_wqes(case, stores)),
    },
    Difference {
        what: "A reset zeroes the records",
        why: "the chip would take libhns's old counts for new requests",
        explains: |case| {
            let is_record = matches!(
                case.mismatch,
                Mismatch::Byte {
                    region: Region::QpRecord(_) | Region::QpSendRecord(_),
                    values: Both { ours: 0, .. },
                    ..
                }
            );
            is_record && case.is_reset()
        },
    },
    Difference {
        what: "Inline data inside an RC WQE counts as one segment",
        why: "we take it as one slice, and libhns counts the pieces that it copied",
        explains: |case| {
            case.wqe_byte().is_some_and(|byte| {
                byte.at == SEGMENTS && byte.values.ours == 1 && is_inner_inline(byte.line.theirs)
            })
        },
    },
    Difference {
        what: "A WQE's unused inline fields are zero",
        why: "the chip ignores them, and libhns leaves old bits there",
        explains: is_unused_inline_field,
    },
    Difference {
        what: "Version 44 marks a fenced request with the fence bit, not the strong-order bit",
        why: "we follow version 65",
        explains: |case| {
            const FENCE: u8 = 0x02;
            const STRONG_ORDER: u8 = 0x04;
            case.version <= OLD_RELEASE
                && case.wqe_byte().is_some_and(|WqeByte { at, values, .. }| {
                    at == 1
                        && values.theirs & FENCE != 0
                        && values.ours == values.theirs ^ FENCE ^ STRONG_ORDER
                })
        },
    },
    Difference {
        what: "Version 44 asks for no extended inline data, inline receives or SRQ record",
        why: "it predates them, so it is compared on a kernel that grants none",
        explains: |case| {
            let asked = case
                .field("open", "config")
                .or(case.field("create SRQ", "req_cap_flags"));
            case.version <= OLD_RELEASE && asked.is_some_and(|asked| asked.theirs == 0)
        },
    },
    Difference {
        what: "Version 44 gives no origin for a datagram in a shared receive queue",
        why: "it decodes those fields only for a queue pair's own receives",
        explains: |case| {
            let is_shared = case
                .polled()
                .is_some_and(|(spec, _)| spec.receives.is_none());
            let is_blank = |origin: Origin| origin.queue_pair == 0 && !origin.has_header;
            case.version <= OLD_RELEASE
                && is_shared
                && origins(case).is_some_and(|origins| is_blank(origins.theirs))
        },
    },
    Difference {
        what: "Without extended inline data, a UD queue asks for a second segment to hold 32 bytes",
        why: "libhns grants them, and refuses them when they are posted",
        explains: |case| {
            let needs_room = matches!(case.step(), Some(Step::CreateQp(spec)) if spec.transport == Transport::Ud && spec.inline > 16);
            needs_room
                && case.field("create QP", "max_send_sge") == Some(Both { theirs: 1, ours: 2 })
        },
    },
    Difference {
        what: "With flow label 0, a datagram's UDP source port differs",
        why: "both drivers draw it at random",
        explains: |case| is_random_port(case, 23, 22),
    },
    Difference {
        what: "We report both the packet type and the service level",
        why: "libhns has one field, for the level in version 44 and for the type in 65",
        explains: |case| {
            same_senders(case).is_some_and(|Both { theirs, ours }| match ours.packet_type {
                _ if case.version <= OLD_RELEASE => theirs.service_level == ours.service_level,
                PacketType::RoceV1 => theirs.service_level == 0,
                PacketType::RoceV2Ipv6 => theirs.service_level == 1,
                PacketType::RoceV2Ipv4 => theirs.service_level == 2,
                // libhns reads past its table for this one.
                PacketType::Undefined => true,
                PacketType::NotReported => false,
            })
        },
    },
];

fn has(wqe: &[u8], (at, bit): (usize, u8)) -> bool {
    wqe[at] & bit != 0
}

fn is_inner_inline(wqe: &[u8]) -> bool {
    has(wqe, INLINE) && !has(wqe, INLINE_EXTENDED)
}

fn is_unused_inline_field(case: &Case<'_>) -> bool {
    const DATAGRAM_INLINE: [usize; 2] = [20, 21];
    case.wqe_byte().is_some_and(|byte| {
        let Both { theirs, ours } = byte.values;
        if (byte.at, theirs ^ ours) == INLINE_EXTENDED {
            return !has(byte.line.theirs, INLINE) && !has(byte.line.ours, INLINE_EXTENDED);
        }
        let is_datagram = byte
            .queue_pair
            .is_some_and(|spec| spec.transport == Transport::Ud);
        is_datagram
            && ours == 0
            && DATAGRAM_INLINE.contains(&byte.at)
            && !is_inner_inline(byte.line.theirs)
    })
}

fn is_record_of_direct_wqe(case: &Case<'_>) -> bool {
    let Mismatch::Byte {
        region: Region::QpSendRecord(queue),
        offset,
        values,
        ..
    } = case.mismatch
    else {
        return false;
    };
    let posted = case
        .turns
        .iter()
        .filter_map(Turn::step)
        .fold(0_u16, |count, step| match step {
            Step::Send { qp, batch, .. } if *qp == queue => count.wrapping_add(batch.len() as u16),
            Step::Modify { qp, change } if *qp == queue && change.qp_state == qp_state::RESET => 0,
            _ => count,
        });
    let is_direct = case.turns.last().unwrap().effects.stores.len() > 1;
    is_direct && values.ours == u32::from(posted).to_le_bytes()[offset]
}
