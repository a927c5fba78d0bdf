//! Decoding CQEs.

use rdma_sys::abi::wc_status;

use super::layout::{Cqe, flag, opcode, status};
use crate::completion::{Datagram, Entry, Failure, Side, Success};

/// `None` if it completes no request.
pub fn decode(cqe: &Cqe) -> Option<Entry> {
    let side = match cqe.flags & (flag::QUEUE_MASK | flag::UNSOLICITED) {
        flag::SEND_QUEUE => Side::Send,
        flag::RECEIVE_QUEUE => Side::Receive,
        _ => return None,
    };
    let result = match (cqe.status, side) {
        (status::OK, Side::Send) => Ok(Success::default()),
        (status::OK, Side::Receive) => Ok(arrival(cqe)),
        (code, _) => Err(Failure {
            status: generic_status(code),
            vendor_code: code.into(),
            is_fatal: !is_the_peers(code),
        }),
    };
    Some(Entry {
        queue: cqe.queue_pair.into(),
        side,
        counter: cqe.id.into(),
        result,
    })
}

pub fn is_write(cqe: &Cqe) -> bool {
    cqe.flags & flag::OPCODE_MASK == opcode::WRITE << flag::OPCODE_SHIFT
}

fn arrival(cqe: &Cqe) -> Success {
    let high = match is_write(cqe) {
        true => u16::from_le_bytes([cqe.tail[0], cqe.tail[1]]),
        false => 0,
    };
    Success {
        length: u32::from(high) << u16::BITS | u32::from(cqe.length),
        immediate: (cqe.flags & flag::IMMEDIATE != 0).then_some(cqe.immediate),
        is_write: is_write(cqe),
        scattered: None,
        datagram: Datagram {
            queue_pair: cqe.source_queue_pair.into(),
            lid: cqe.address_handle,
            ..Datagram::default()
        },
    }
}

/// What a peer refuses, or never answers, fails only that request.
fn is_the_peers(code: u8) -> bool {
    matches!(
        code,
        status::BAD_REMOTE_KEY..=status::UNREACHABLE | status::FEATURE_MISMATCH
    )
}

/// The same as rdma-core's.
fn generic_status(code: u8) -> u8 {
    use status::*;
    match code {
        FLUSHED => wc_status::WR_FLUSH_ERR,
        INTERNAL | UNSUPPORTED | BAD_ADDRESS_HANDLE => wc_status::LOC_QP_OP_ERR,
        BAD_LOCAL_KEY => wc_status::LOC_PROT_ERR,
        BAD_LOCAL_LENGTH => wc_status::LOC_LEN_ERR,
        BAD_REMOTE_KEY => wc_status::REM_ACCESS_ERR,
        REMOTE_ABORT => wc_status::REM_ABORT_ERR,
        BAD_QUEUE_PAIR => wc_status::REM_INV_RD_REQ_ERR,
        NOT_READY => wc_status::RNR_RETRY_EXC_ERR,
        BAD_REMOTE_LENGTH | FEATURE_MISMATCH => wc_status::REM_INV_REQ_ERR,
        BAD_RESPONSE => wc_status::BAD_RESP_ERR,
        UNRESPONSIVE | UNREACHABLE => wc_status::RESP_TIMEOUT_ERR,
        UNKNOWN_PEER => wc_status::REM_OP_ERR,
        _ => wc_status::GENERAL_ERR,
    }
}
