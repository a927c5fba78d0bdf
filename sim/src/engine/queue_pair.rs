//! A queue pair's state.

use super::Time;
use super::requester::Requester;
use super::responder::Responder;
use super::srd;
use crate::frontend::{Address, QpInit, QpState};
use crate::wire::Envelope;
use rdma_sys::abi::Access;

/// What `MODIFY_QP` sets.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Settings {
    pub access: Access,
    pub qkey: u32,
    pub address: Address,
    /// Where a connected queue pair's packets go; `None` if nowhere.
    pub route: Option<Envelope>,
    pub path_mtu: u8,
    pub destination_qp: u32,
    pub timeout: u8,
    pub retry_count: u8,
    pub rnr_retry: u8,
    pub min_rnr_timer: u8,
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    /// Whether an event is owed once the send queue has drained.
    pub report_drained: bool,
}

pub(crate) struct QueuePair {
    pub file: u32,
    pub user_handle: u64,
    /// With the caps that were reported.
    pub init: QpInit,
    pub state: QpState,
    pub settings: Settings,
    pub async_events: u32,
    pub(super) requester: Requester,
    pub(super) responder: Responder,
    pub(super) srd: srd::Queues,
    pub(super) last_wqe_reported: bool,
    /// Whether it is in the schedule's list of those with work, or of those held back.
    pub(super) ready: bool,
    pub(super) held_back: bool,
    /// When the schedule will next wake it.
    pub(super) alarm: Option<Time>,
}

impl QueuePair {
    pub fn new(file: u32, user_handle: u64, init: QpInit) -> Self {
        Self {
            file,
            user_handle,
            init,
            state: QpState::Reset,
            settings: Settings::default(),
            async_events: 0,
            requester: Requester::default(),
            responder: Responder::default(),
            srd: srd::Queues::default(),
            last_wqe_reported: false,
            ready: false,
            held_back: false,
            alarm: None,
        }
    }

    /// Forgets all work and settings, with no completions.
    pub fn reset(&mut self) {
        self.settings = Settings::default();
        self.requester = Requester::default();
        self.responder = Responder::default();
        self.srd = srd::Queues::default();
        self.last_wqe_reported = false;
    }

    pub fn send_psn(&self) -> u32 {
        self.requester.next as u32 & crate::wire::MASK_24
    }

    pub fn set_send_psn(&mut self, psn: u32) {
        self.requester = Requester::starting_at(psn);
    }

    pub fn receive_psn(&self) -> u32 {
        self.responder.expected
    }

    pub fn set_receive_psn(&mut self, psn: u32) {
        self.responder.expected = psn;
    }

    /// Whether sends that have started are still unfinished.
    pub fn is_sending(&self) -> bool {
        !self.requester.requests.is_empty() || self.srd.is_sending()
    }
}
