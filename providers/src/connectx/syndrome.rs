//! Why a request failed, as every ConnectX generation says it in an error CQE.

use rdma_sys::abi::wc_status;

pub const LOCAL_LENGTH: u8 = 0x01;
pub const LOCAL_OPERATION: u8 = 0x02;
pub const LOCAL_PROTECTION: u8 = 0x04;
pub const FLUSHED: u8 = 0x05;
pub const WINDOW_BIND: u8 = 0x06;
pub const BAD_RESPONSE: u8 = 0x10;
pub const LOCAL_ACCESS: u8 = 0x11;
pub const REMOTE_INVALID_REQUEST: u8 = 0x12;
pub const REMOTE_ACCESS: u8 = 0x13;
pub const REMOTE_OPERATION: u8 = 0x14;
pub const RETRY_EXCEEDED: u8 = 0x15;
pub const RNR_RETRY_EXCEEDED: u8 = 0x16;
pub const REMOTE_ABORTED: u8 = 0x22;

/// The kernel's `enum ib_wc_status` for a syndrome.
pub fn status(syndrome: u8) -> u8 {
    match syndrome {
        LOCAL_LENGTH => wc_status::LOC_LEN_ERR,
        LOCAL_OPERATION => wc_status::LOC_QP_OP_ERR,
        LOCAL_PROTECTION => wc_status::LOC_PROT_ERR,
        FLUSHED => wc_status::WR_FLUSH_ERR,
        WINDOW_BIND => wc_status::MW_BIND_ERR,
        BAD_RESPONSE => wc_status::BAD_RESP_ERR,
        LOCAL_ACCESS => wc_status::LOC_ACCESS_ERR,
        REMOTE_INVALID_REQUEST => wc_status::REM_INV_REQ_ERR,
        REMOTE_ACCESS => wc_status::REM_ACCESS_ERR,
        REMOTE_OPERATION => wc_status::REM_OP_ERR,
        RETRY_EXCEEDED => wc_status::RETRY_EXC_ERR,
        RNR_RETRY_EXCEEDED => wc_status::RNR_RETRY_EXC_ERR,
        REMOTE_ABORTED => wc_status::REM_ABORT_ERR,
        _ => wc_status::GENERAL_ERR,
    }
}
