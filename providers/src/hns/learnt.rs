//! What a send queue must know of its modify commands, which do not pass through it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};

use rdma_sys::Errno;
use rdma_sys::abi::{ModifyQp, QpAttrMask, hns, qp_state};

#[derive(Default)]
pub(super) struct Learnt {
    q_key: AtomicU32,
    /// One more than the priority that replaces the service level, or 0.
    priority: AtomicU8,
    /// The kernel flushes up to the count in the send record, so it cannot without one.
    can_flush: bool,
}

impl Learnt {
    pub fn new(can_flush: bool) -> Self {
        Self {
            can_flush,
            ..Self::default()
        }
    }

    /// Takes in a command's result, and passes it on with a vague refusal made precise.
    pub fn note(
        &self,
        command: &ModifyQp,
        result: Result<hns::ModifyQpResp, Errno>,
    ) -> Result<(), Errno> {
        let cannot_flush = command.qp_state == qp_state::ERR && !self.can_flush;
        let response = match result {
            Err(Errno::EINVAL) if cannot_flush => Err(Errno::EOPNOTSUPP),
            other => other,
        }?;
        let mask = QpAttrMask::from_bits_retain(command.attr_mask);
        if mask.contains(QpAttrMask::QKEY) {
            self.q_key.store(command.qkey, Relaxed);
        }
        if mask.contains(QpAttrMask::AV) {
            let by_dscp = response.tc_mode == hns::TC_MODE_DSCP;
            let priority = if by_dscp {
                response.priority.saturating_add(1)
            } else {
                0
            };
            self.priority.store(priority, Relaxed);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn q_key(&self) -> u32 {
        self.q_key.load(Relaxed)
    }

    /// The priority that the port gives the path's DSCP, if it goes by that.
    pub fn priority(&self) -> Option<u8> {
        self.priority.load(Relaxed).checked_sub(1)
    }
}
