//! Which state changes exist, and which attributes each needs and allows.

use crate::frontend::QpState::{self, Error, Init, Reset, Rtr, Rts, Sqd, Sqe};
use crate::frontend::Transport::{self, Rc, Srd, Uc, Ud};
use rdma_sys::abi::QpAttrMask as Mask;

/// Whether the kernel's `ib_modify_qp_is_ok` accepts a change.
pub(super) fn is_allowed(transport: Transport, from: QpState, to: QpState, mask: Mask) -> bool {
    attributes(transport, from, to).is_some_and(|(required, optional)| {
        mask.contains(required) && (required | optional | Mask::STATE).contains(mask)
    })
}

/// The required attributes and the optional ones.
fn attributes(transport: Transport, from: QpState, to: QpState) -> Option<(Mask, Mask)> {
    let none = Mask::empty();
    let by_transport = |rc, uc, ud| match transport {
        Rc => rc,
        Uc => uc,
        Ud | Srd => ud,
    };
    let rc_only = |mask| by_transport(mask, none, none);
    let connected = |mask| by_transport(mask, mask, none);
    let rights = by_transport(Mask::ACCESS_FLAGS, Mask::ACCESS_FLAGS, Mask::QKEY);
    let place = Mask::PKEY_INDEX | Mask::PORT | rights;
    let retries = Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY | Mask::MAX_QP_RD_ATOMIC;
    let responder = Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER;
    let migration = connected(Mask::ALT_PATH | Mask::PATH_MIG_STATE);
    let running = Mask::CUR_STATE | rights | migration | rc_only(Mask::MIN_RNR_TIMER);
    Some(match (from, to) {
        (Reset, Error) => return None,
        (_, Reset | Error) => (none, none),
        (Reset, Init) => (place, none),
        (Init, Init) => (none, place),
        (Init, Rtr) => (
            connected(Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN)
                | rc_only(responder),
            Mask::PKEY_INDEX | rights | connected(Mask::ALT_PATH),
        ),
        (Rtr, Rts) if transport == Srd => (Mask::SQ_PSN, running | Mask::RNR_RETRY),
        (Rtr, Rts) => (Mask::SQ_PSN | rc_only(retries), running),
        (Rts | Sqd, Rts) => (none, running),
        (Rts, Sqd) => (none, Mask::EN_SQD_ASYNC_NOTIFY),
        (Sqd, Sqd) => {
            let path = connected(Mask::AV) | migration | rc_only(Mask::PORT | retries | responder);
            (none, Mask::PKEY_INDEX | rights | path)
        }
        (Sqe, Rts) if transport != Rc => (none, Mask::CUR_STATE | rights),
        _ => return None,
    })
}
