//! Why requests and queue pairs fail.

use std::fmt;

/// Why a request, or a whole queue pair, failed. The message says what to check.
#[doc(alias = "ibv_wc_status")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// A message was longer than the memory that was to take it.
    #[doc(alias = "IBV_WC_LOC_LEN_ERR")]
    #[error("the message did not fit (post larger receives)")]
    LocalLength,
    /// The device could not make sense of the request.
    #[doc(alias = "IBV_WC_LOC_QP_OP_ERR")]
    #[error("the local device refused the request")]
    LocalOperation,
    /// The device could not reach the request's own memory.
    #[doc(alias = "IBV_WC_LOC_PROT_ERR")]
    #[error("the local device could not reach the request's memory")]
    LocalProtection,
    /// The peer named memory here that it has no right to.
    #[doc(alias = "IBV_WC_LOC_ACCESS_ERR", alias = "IBV_EVENT_QP_ACCESS_ERR")]
    #[error("the peer tried to reach memory that is not exposed to it (was it revoked too early?)")]
    PeerViolatedAccess,
    /// The peer sent something that the protocol does not allow.
    #[doc(alias = "IBV_WC_BAD_RESP_ERR", alias = "IBV_EVENT_QP_REQ_ERR")]
    #[error(
        "the peer sent an invalid packet (check that both ends agree on the MTU and the read depth)"
    )]
    PeerViolatedProtocol,
    /// The peer's device called the request invalid.
    #[doc(alias = "IBV_WC_REM_INV_REQ_ERR")]
    #[error(
        "the peer refused the request (its receive may be too small, or the ends may differ in MTU \
         or read depth)"
    )]
    RemoteInvalidRequest,
    /// The peer's device refused the key, the range or the kind of access.
    #[doc(alias = "IBV_WC_REM_ACCESS_ERR")]
    #[error(
        "the peer refused access (the remote slice is revoked, out of range or lacks the right)"
    )]
    RemoteAccess,
    /// The peer's device could not finish the request.
    #[doc(alias = "IBV_WC_REM_OP_ERR")]
    #[error("the peer's device could not finish the request (see the failure at the peer)")]
    RemoteOperation,
    /// On SRD: the peer has no destination on this device, which a WRITE or a READ needs.
    #[error(
        "the peer does not know this device (it must make a destination for it before it serves WRITEs and READs)"
    )]
    UnknownPeer,
    /// On SRD: the peer's device has no queue pair that takes the request.
    #[doc(alias = "IBV_WC_REM_INV_RD_REQ_ERR")]
    #[error(
        "the peer has no such queue pair (it is gone, has failed, is not ready or has another Q_Key)"
    )]
    NoSuchQueuePair,
    /// The peer never answered.
    #[doc(alias = "IBV_WC_RETRY_EXC_ERR")]
    #[error(
        "the peer did not answer (it is gone, not ready or unreachable, or the ends differ in MTU)"
    )]
    RetriesExceeded,
    /// The peer kept answering that it had no receive posted.
    #[doc(alias = "IBV_WC_RNR_RETRY_EXC_ERR")]
    #[error(
        "the peer had no receive posted (it must receive sooner, or this end must allow more RNR retries)"
    )]
    ReceiverNotReady,
    /// The queue pair had already failed. The request may or may not have reached the peer.
    #[doc(alias = "IBV_WC_WR_FLUSH_ERR")]
    #[error("flushed, because the queue pair is in the error state")]
    Flushed,
    /// The queue was reset or dropped first. The request may or may not have reached the peer.
    #[error("cancelled, because its queue was reset or dropped")]
    Cancelled,
    /// This program moved the queue pair to the error state.
    #[error("the connection was aborted")]
    Aborted,
    /// The device was unplugged or has failed for good.
    #[doc(alias = "IBV_EVENT_DEVICE_FATAL")]
    #[error("the device was removed or has failed")]
    DeviceGone,
    /// The device gave no more precise reason.
    #[doc(alias = "IBV_WC_GENERAL_ERR", alias = "IBV_EVENT_QP_FATAL")]
    #[error("the device reported an error of its own (dmesg may say more)")]
    Device,
}

impl Cause {
    /// From the kernel's `enum ib_wc_status`.
    pub(crate) fn from_status(status: u8) -> Self {
        use rdma_sys::abi::wc_status::*;
        match status {
            LOC_LEN_ERR => Self::LocalLength,
            LOC_QP_OP_ERR => Self::LocalOperation,
            LOC_PROT_ERR => Self::LocalProtection,
            WR_FLUSH_ERR => Self::Flushed,
            BAD_RESP_ERR => Self::PeerViolatedProtocol,
            LOC_ACCESS_ERR => Self::PeerViolatedAccess,
            REM_INV_REQ_ERR => Self::RemoteInvalidRequest,
            REM_INV_RD_REQ_ERR => Self::NoSuchQueuePair,
            REM_ACCESS_ERR => Self::RemoteAccess,
            REM_OP_ERR | REM_ABORT_ERR => Self::RemoteOperation,
            RETRY_EXC_ERR | RESP_TIMEOUT_ERR => Self::RetriesExceeded,
            RNR_RETRY_EXC_ERR => Self::ReceiverNotReady,
            _ => Self::Device,
        }
    }
}

/// Why a request did not succeed.
///
/// One failure flushes every later request, so a flushed request also carries the
/// [first cause](Self::first_cause). On [SRD](crate::transport::Srd), a request that the peer
/// refuses or never answers fails alone.
///
/// ```
/// fn is_worth_reconnecting(failure: rdma::Failure) -> bool {
///     failure.first_cause() == rdma::Cause::RetriesExceeded
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    pub(crate) cause: Cause,
    pub(crate) first_cause: Cause,
    pub(crate) vendor_code: u32,
}

impl Failure {
    /// What happened to this request.
    pub fn cause(&self) -> Cause {
        self.cause
    }

    /// What first went wrong on the queue pair, as far as was known when this was polled; otherwise
    /// the same as [`cause`](Self::cause).
    pub fn first_cause(&self) -> Cause {
        self.first_cause
    }

    /// The device's own error number, or 0.
    #[doc(alias = "vendor_err")]
    pub fn vendor_code(&self) -> u32 {
        self.vendor_code
    }
}

impl From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        Self {
            cause,
            first_cause: cause,
            vendor_code: 0,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)?;
        if self.first_cause != self.cause {
            write!(f, "; the first failure was: {}", self.first_cause)?;
        }
        if self.vendor_code != 0 {
            write!(f, " [vendor code {:#x}]", self.vendor_code)?;
        }
        Ok(())
    }
}

impl std::error::Error for Failure {}
