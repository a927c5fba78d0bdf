//! Creating and connecting a script's queues.

use crate::record::{Action, Device, Region, Session};
use crate::theirs::Theirs;
use rdma_providers::driver::{GlobalRoute, RecvSize, Route, Scatter, Transport};
use rdma_sys::abi::{Access, ModifyQp, QpAttrMask as Mask, gid_type, mtu, qp_state};
use rdma_sys::{DriverKind, Pages};

use super::forge::Slots;
use super::{QueuePair, Receives, Script};
use crate::step::{self, Answer, Step, destination};

const PORT: u8 = 1;
const MLX4_DATAGRAM_INLINE: u32 = 884;
const MLX5_DATAGRAM_INLINE: u32 = 940;
const HNS_INNER_INLINE: u32 = 32;
const MARATHON_DEPTH: u32 = 64;

/// The most inline data that both drivers take on every transport.
///
/// On hns it depends on the chip, the kernel and the library, which lowers what is too much.
pub(super) fn most_inline(device: Device<'_>, is_old: bool, memory: &Pages) -> u32 {
    match device.family {
        DriverKind::Mlx5 => return MLX5_DATAGRAM_INLINE,
        DriverKind::Mlx4 => return MLX4_DATAGRAM_INLINE,
        // Old libhns grants more, and refuses it when it is posted.
        _ if is_old => return HNS_INNER_INLINE,
        _ => {}
    }
    let (mut session, _) = Session::<Theirs>::open(device, 0, memory);
    let mut step = |step| session.perform(&Action::Driver(step)).0;
    step(Step::CreateCq {
        entries: 1,
        wide: false,
    });
    match step(Step::CreateQp(step::QueuePair {
        transport: Transport::Rc,
        send_cq: 0,
        recv_cq: 0,
        depth: 1,
        segments: 1,
        inline: 1024,
        receives: Some(RecvSize {
            depth: 1,
            segments: 1,
        }),
        scatter: Scatter::Off,
    })) {
        Answer::Qp { inline, .. } => inline,
        other => panic!("libhns answers {other:?}"),
    }
}

impl Script {
    pub(super) fn set_up(&mut self) {
        let cqs = self.rng.usize(1..=2);
        let connections = if self.is_marathon {
            1
        } else {
            self.pick(&[1, 1, 1, 2, 2, 3])
        };
        if self.chance(0.4) {
            self.shared_size = Some(self.receive_size());
        }
        let mut specs = Vec::new();
        for _ in 0..connections {
            let transport = match self.rng.u32(..4) {
                _ if self.is_marathon => Transport::Rc,
                0 if self.port.has_uc != 0 => Transport::Uc,
                1 if self.port.has_ud != 0 => Transport::Ud,
                _ => Transport::Rc,
            };
            for _ in 0..2 {
                // Old libmlx5 reuses shared WQEs in another order once they complete out of order.
                let is_taken = self.is_old
                    && self.family == DriverKind::Mlx5
                    && specs
                        .iter()
                        .any(|spec: &step::QueuePair| spec.receives.is_none());
                let may_share =
                    self.shared_size.is_some() && transport != Transport::Uc && !is_taken;
                specs.push(self.queue_pair(transport, cqs, may_share));
            }
        }
        (0..cqs).for_each(|cq| self.create_cq(cq, &specs));
        if let Some(size) = self.shared_size {
            self.step(Step::CreateSrq(size));
        }
        specs.into_iter().for_each(|spec| self.create_qp(spec));
        if self.qps.iter().any(|qp| qp.spec.transport == Transport::Ud) {
            self.addresses = 3;
            for _ in 0..self.addresses {
                let route = self.route();
                self.step(Step::CreateAddress(route));
            }
        }
        (0..connections).for_each(|connection| self.connect(2 * connection));
    }

    fn depth(&mut self) -> u32 {
        if self.is_marathon {
            MARATHON_DEPTH
        } else {
            self.pick(&[1, 2, 3, 4, 5, 8, 8, 15, 16, 33, 64, 70])
        }
    }

    fn segments(&mut self) -> u32 {
        self.pick(&[1, 1, 2, 2, 3, 4, 5, 7, 8, 16, 29])
    }

    fn receive_size(&mut self) -> RecvSize {
        RecvSize {
            depth: self.depth(),
            segments: self.segments(),
        }
    }

    fn queue_pair(&mut self, transport: Transport, cqs: usize, may_share: bool) -> step::QueuePair {
        let is_shared = may_share && self.chance(0.7);
        let scatter = [Scatter::Off, Scatter::Receives, Scatter::ReceivesAndReads];
        step::QueuePair {
            transport,
            send_cq: self.rng.usize(..cqs),
            recv_cq: self.rng.usize(..cqs),
            depth: self.depth(),
            segments: self.segments(),
            inline: match self.rng.u32(..4) {
                0 => 0,
                1 => self.rng.u32(..=40),
                2 => self.rng.u32(..=260),
                _ => self.rng.u32(..=self.most_inline),
            }
            .min(self.most_inline),
            receives: (!is_shared).then(|| self.receive_size()),
            scatter: self.pick(&scatter),
        }
    }

    /// Just large enough for everything that can be outstanding, so that it fills and wraps.
    fn create_cq(&mut self, cq: usize, specs: &[step::QueuePair]) {
        let sends = specs
            .iter()
            .filter(|spec| spec.send_cq == cq)
            .map(|spec| spec.depth);
        let receivers = specs.iter().filter(|spec| spec.recv_cq == cq);
        let receives = receivers.filter_map(|spec| spec.receives.or(self.shared_size));
        let entries = sends
            .chain(receives.map(|size| size.depth))
            .sum::<u32>()
            .max(1);
        let wide = self.family == DriverKind::Mlx5 && self.rng.bool();
        let Answer::Cq { capacity } = self.step(Step::CreateCq { entries, wide }) else {
            unreachable!("the C program ends if this fails");
        };
        let (_, bytes) = self
            .turns
            .last()
            .unwrap()
            .effects
            .pinned
            .iter()
            .min()
            .unwrap();
        self.cqs.push(Slots::new(&self.family, capacity, *bytes));
    }

    /// Asks for less and less until the device agrees.
    fn create_qp(&mut self, mut spec: step::QueuePair) {
        loop {
            if let Answer::Qp { number, inline } = self.step(Step::CreateQp(spec)) {
                // Old libhns copies a datagram's inline data only to the room for its segments.
                let is_short = self.is_old
                    && self.family == DriverKind::Hns
                    && spec.transport == Transport::Ud;
                let inline = if is_short {
                    inline.min(16 * spec.segments)
                } else {
                    inline
                };
                return self.qps.push(QueuePair {
                    spec: step::QueuePair {
                        inline: inline.min(self.most_inline),
                        ..spec
                    },
                    number,
                    q_key: 0,
                    path_mtu: 0,
                    sends: Default::default(),
                    receives: Receives::default(),
                    has_failed: false,
                });
            }
            assert!(
                spec.inline > 0 || spec.segments > 1,
                "rdma-core refuses {spec:?}"
            );
            match spec.inline {
                0 => spec.segments /= 2,
                _ => spec.inline /= 2,
            }
        }
    }

    /// A route back to the device's own port.
    fn route(&mut self) -> Route {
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
    fn connect(&mut self, qp: usize) {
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
        // libmlx4 never stamps a ring of 1024-byte WQEs, so after a reset the NIC fetches old data.
        let is_widest = |qp: usize| self.qps[qp].spec.inline == MLX4_DATAGRAM_INLINE;
        if self.family == DriverKind::Mlx4 && both.into_iter().any(is_widest) {
            return;
        }
        both.into_iter()
            .for_each(|qp| self.move_to(qp, qp_state::ERR));
        self.drain();
        for qp in both {
            self.move_to(qp, qp_state::RESET);
            if self.family == DriverKind::Hns {
                self.clear_records(qp);
            }
            self.qps[qp].sends.clear();
            self.qps[qp].receives = Receives::default();
        }
        self.shared.unclaimed = self.shared.outstanding;
        self.connect(qp);
    }

    /// libhns leaves old counts in them, which the NIC would take for new requests.
    fn clear_records(&mut self, qp: usize) {
        let pinned = self
            .turns
            .iter()
            .flat_map(|turn| turn.effects.pinned.clone());
        let records = [Region::QpRecord(qp), Region::QpSendRecord(qp)];
        let records: Vec<_> = pinned
            .filter(|(region, _)| records.contains(region))
            .collect();
        for (region, length) in records {
            self.act(Action::Poke {
                region,
                offset: 0,
                bytes: vec![0; length],
            });
        }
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
