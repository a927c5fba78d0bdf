//! A queue pair's state as a value.

use std::fmt;

use rdma_sys::abi::{ModifyQp, QpAttrMask, qp_state};

/// A queue pair's state as a value. The [`state`](crate::state) module has them as types.
#[doc(alias = "ibv_qp_state")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// Just created, or reset.
    Reset,
    /// Bound to a port.
    Init,
    /// Ready to receive.
    Rtr,
    /// Ready to send.
    Rts,
    /// A UC or UD queue pair whose send queue has failed, and that still receives. Only the device
    /// enters this; see [`resume`](crate::QueuePair::resume).
    #[doc(alias = "IBV_QPS_SQE")]
    SendErrored,
    /// Stopped.
    Errored,
}

impl Stage {
    pub(crate) fn code(self) -> u8 {
        match self {
            Self::Reset => qp_state::RESET,
            Self::Init => qp_state::INIT,
            Self::Rtr => qp_state::RTR,
            Self::Rts => qp_state::RTS,
            Self::SendErrored => qp_state::SQE,
            Self::Errored => qp_state::ERR,
        }
    }

    /// The command that moves a queue pair here, and sets nothing else.
    pub(crate) fn command(self) -> ModifyQp {
        ModifyQp {
            qp_state: self.code(),
            attr_mask: QpAttrMask::STATE.bits(),
            ..Default::default()
        }
    }

    pub(crate) fn from_code(code: u8) -> Self {
        let working = [
            Self::Reset,
            Self::Init,
            Self::Rtr,
            Self::Rts,
            Self::SendErrored,
        ];
        working
            .into_iter()
            .find(|stage| stage.code() == code)
            .unwrap_or(Self::Errored)
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Reset => "Reset",
            Self::Init => "Init",
            Self::Rtr => "RTR",
            Self::Rts => "RTS",
            Self::SendErrored => "the send-error state",
            Self::Errored => "the error state",
        })
    }
}
