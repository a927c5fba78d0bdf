//! Moving a script's queue pairs through their states.

use rdma_providers::driver::{GlobalRoute, Route, Transport};
use rdma_sys::abi::{Access, ModifyQp, QpAttrMask as Mask, gid_type, mtu, qp_state};

use super::{QueuePair, Receives, Script};
use crate::step::{Step, destination};

const PORT: u8 = 1;

impl Script {
    /// A route back to the device's own port.
    pub(super) fn route(&mut self) -> Route {
        let is_ethernet = self.port.is_ethernet != 0;
        let gid = self.port.gids[self.rng.usize(..self.port.gid_count as usize)];
        let global = GlobalRoute {
            destination: gid.gid,
            source: gid.gid,
            source_index: gid.gid_index as u8,
            source_is_roce_v2: gid.gid_type == gid_type::ROCE_V2,
            interface: gid.netdev_ifindex,
            flow_label: if self.chance(0.3) {
                0
            } else {
                self.rng.u32(..1 << 20)
            },
            hop_limit: self.rng.u8(2..),
            traffic_class: self.rng.u8(..),
        };
        Route {
            port: PORT,
            is_ethernet,
            lid: self.port.lid as u16,
            service_level: self.rng.u8(..if is_ethernet { 8 } else { 16 }),
            global: (is_ethernet || self.rng.bool()).then_some(global),
        }
    }

    /// Takes a queue pair and its peer from RESET to RTS.
    pub(super) fn connect(&mut self, qp: usize) {
        let psns = [(); 2].map(|()| self.rng.u32(..1 << 24));
        let (route, path_mtu) = (self.route(), self.rng.u8(mtu::MTU_256..=mtu::MTU_1024));
        for qp in [qp, qp ^ 1] {
            self.qps[qp].q_key = self.rng.u32(..1 << 31);
            self.qps[qp].path_mtu = 128 << path_mtu;
            let QueuePair { spec, q_key, .. } = self.qps[qp];
            let [mut init, mut rtr, mut rts] =
                [qp_state::INIT, qp_state::RTR, qp_state::RTS].map(change_to);
            init.port_num = PORT;
            rts.sq_psn = psns[qp % 2];
            let mut masks = [Mask::PKEY_INDEX | Mask::PORT, Mask::empty(), Mask::SQ_PSN];
            if spec.transport == Transport::Ud {
                init.qkey = q_key;
                masks[0] |= Mask::QKEY;
            } else {
                init.qp_access_flags = Access::REMOTE_WRITE.bits();
                (rtr.dest, rtr.path_mtu) = (destination(&route), path_mtu);
                (rtr.dest_qp_num, rtr.rq_psn) = (self.qps[qp ^ 1].number, psns[(qp ^ 1) % 2]);
                masks[0] |= Mask::ACCESS_FLAGS;
                masks[1] |= Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN;
            }
            if spec.transport == Transport::Rc {
                init.qp_access_flags |= (Access::REMOTE_READ | Access::REMOTE_ATOMIC).bits();
                (rtr.max_dest_rd_atomic, rtr.min_rnr_timer) = (8, self.rng.u8(..32));
                (rts.max_rd_atomic, rts.retry_cnt) = (self.rng.u8(1..=8), self.rng.u8(..8));
                (rts.timeout, rts.rnr_retry) = (self.rng.u8(8..20), self.rng.u8(..7));
                masks[1] |= Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER;
                masks[2] |=
                    Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY | Mask::MAX_QP_RD_ATOMIC;
            }
            for (mut change, mask) in [init, rtr, rts].into_iter().zip(masks) {
                change.attr_mask |= mask.bits();
                self.step(Step::Modify { qp, change });
            }
        }
    }

    pub(super) fn move_to(&mut self, qp: usize, state: u8) {
        self.step(Step::Modify {
            qp,
            change: change_to(state),
        });
        self.qps[qp].has_failed = state == qp_state::ERR;
    }

    /// Drains first: on a reset rdma-core removes a queue pair's CQEs, and our providers never do.
    pub(super) fn reconnect(&mut self, qp: usize) {
        let both = [qp, qp ^ 1];
        if !both.into_iter().all(|qp| self.survives_reset(qp)) {
            return;
        }
        both.into_iter()
            .for_each(|qp| self.move_to(qp, qp_state::ERR));
        self.drain();
        for qp in both {
            self.move_to(qp, qp_state::RESET);
            self.clear_records(qp);
            self.qps[qp].posted = 0;
            self.qps[qp].sends.clear();
            self.qps[qp].receives = Receives::default();
        }
        self.shared.unclaimed = self.shared.outstanding;
        self.connect(qp);
    }
}

fn change_to(qp_state: u8) -> Box<ModifyQp> {
    let attr_mask = Mask::STATE.bits();
    Box::new(ModifyQp {
        attr_mask,
        qp_state,
        ..Default::default()
    })
}
