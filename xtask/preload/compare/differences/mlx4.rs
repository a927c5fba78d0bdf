//! Intended differences from libmlx4.

use rdma_providers::driver::Transport;

use super::{Difference, copies_of_wqes, smaller_inline_limit};
use crate::case::{Case, Mismatch};
use crate::step::Step;

pub const LIST: &[Difference] = &[
    Difference {
        what: "Send WQEs get their owner bits and stamps on entering RESET, not on leaving it",
        why: "the device does not read them in between; libmlx4 also fails to stamp 1024-byte WQEs",
        explains: is_early_ownership,
    },
    Difference {
        what: "A 1024-byte WQE holds 16 inline bytes fewer",
        why: "its size field stops at 63 units",
        explains: smaller_inline_limit,
    },
    Difference {
        what: "A datagram's unused VLAN and MAC fields are zero",
        why: "libmlx4 leaves uninitialised heap there",
        explains: is_unused_address,
    },
    Difference {
        what: "A BlueFlame copy differs where the WQE does",
        why: "it is a copy of the ring",
        explains: |case| matches!(case.mismatch, Mismatch::Stores(stores) if copies_of_wqes(case, stores)),
    },
];

fn is_early_ownership(case: &Case<'_>) -> bool {
    const SIZE: usize = 7;
    let enters_reset = case.is_reset() || matches!(case.step(), Some(Step::CreateQp(_)));
    enters_reset
        && case.wqe_byte().is_some_and(|byte| {
            let first_word = &byte.line.ours[..4];
            let is_marked = first_word == [0x80, 0, 0, 0] || first_word == [0xff; 4];
            is_marked && (byte.at < first_word.len() || byte.at == SIZE)
        })
}

fn is_unused_address(case: &Case<'_>) -> bool {
    const VLAN: usize = 56;
    const MAC: usize = 58;
    let is_infiniband = || case.routes().all(|route| !route.is_ethernet);
    case.wqe_byte().is_some_and(|byte| {
        let is_datagram = byte
            .queue_pair
            .is_some_and(|spec| spec.transport == Transport::Ud);
        is_datagram
            && byte.values.ours == 0
            && byte.at >= VLAN
            && (byte.at < MAC || is_infiniband())
    })
}
