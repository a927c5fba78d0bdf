//! Queue pairs: the driver's checks, and fetching WQEs from the two rings.

use std::mem::offset_of;

use rdma_providers::mlx5::layout::{
    BLOCK, Control, MAX_UNITS, NO_USER_INDEX, UNIT, UNITS_PER_BLOCK, record,
};
use rdma_sys::abi::mlx5::{self, qp_flag};

use super::context::Opened;
use super::cq::send_cookie;
use super::send::{self, Neighbours};
use super::uar::{Doorbell, Uars};
use super::{MAX_RECV_WQE_BYTES, MAX_RING, is_cleared, pin_ring, require};
use crate::connectx::{posted, read_segments};
use crate::frontend::{
    Call, Caps, Errno, Link, Pinned, QpInit, Queue, ReceiveWork, SendWork, Status, Transport,
};

/// The sizes of the rings. The receive ring comes first in their one buffer.
#[derive(Clone, Copy)]
struct Geometry {
    receives: usize,
    stride: usize,
    blocks: usize,
}

impl Geometry {
    fn of(request: &mlx5::CreateQp, has_receives: bool) -> Result<Self, Errno> {
        let is_ring = |count: u32| count.is_power_of_two() && count <= MAX_RING;
        require(
            request.sq_wqe_count == 0 || is_ring(request.sq_wqe_count),
            Errno::EINVAL,
        )?;
        let (mut receives, mut stride) = (0, 0);
        if has_receives {
            // The driver passes these two on unchecked, for the firmware to refuse.
            let shifts = UNIT.ilog2()..=MAX_RECV_WQE_BYTES.ilog2();
            let is_valid = is_ring(request.rq_wqe_count) && shifts.contains(&request.rq_wqe_shift);
            require(is_valid, Errno::EINVAL)?;
            (receives, stride) = (request.rq_wqe_count as usize, 1 << request.rq_wqe_shift);
            require((receives * stride).is_multiple_of(BLOCK), Errno::EINVAL)?;
        }
        Ok(Self {
            receives,
            stride,
            blocks: request.sq_wqe_count as usize,
        })
    }

    fn bytes(self) -> usize {
        self.receives * self.stride + self.blocks * BLOCK
    }

    fn block(self, counter: u16) -> usize {
        self.receives * self.stride + usize::from(counter) % self.blocks * BLOCK
    }
}

pub(super) struct QueuePair {
    number: u32,
    pub user_index: u32,
    pub doorbell: Doorbell,
    /// The link that its datagrams travel on, if it is UD.
    datagrams: Option<Link>,
    geometry: Geometry,
    /// `None` if it has neither ring.
    rings: Option<Pinned>,
    record: Pinned,
    /// How many blocks and receives were fetched.
    sent: u16,
    received: u16,
    send_scatter: usize,
    receive_scatter: usize,
}

impl QueuePair {
    /// Also returns the caps to report, which the driver mostly echoes.
    pub fn create(
        context: &mut Opened,
        init: &QpInit,
        call: &mut Call<'_>,
    ) -> Result<(Self, Caps), Errno> {
        let request = checked_request(context, init, call)?;
        let mut caps = init.caps;
        require(caps.max_recv_wr <= MAX_RING, Errno::EINVAL)?;
        let has_receives = init.srq.is_none() && caps.max_recv_wr > 0;
        if !has_receives {
            (caps.max_recv_wr, caps.max_recv_sge) = (0, 0);
        }
        let geometry = Geometry::of(&request, has_receives)?;
        let rings =
            (geometry.bytes() > 0).then(|| pin_ring(call, request.buf_addr, geometry.bytes()));
        let rings = rings.transpose()?;
        let record = call.pin_record(request.db_addr, record::BYTES)?;
        let doorbell = context.uars.claim(&request)?;
        call.respond(&mlx5::CreateQpResp {
            bfreg_index: doorbell.index(),
            ece_options: request.ece_options,
            ..Default::default()
        });

        let scatters = context.device.scatters && request.flags & qp_flag::SCATTER_CQE != 0;
        let limit = |cq, wanted| usize::from(scatters && wanted) * context.cqs[&cq].scatter_limit();
        let for_reads = init.signal_all || request.flags & qp_flag::ALLOW_SCATTER_CQE != 0;
        let pair = Self {
            number: init.number,
            user_index: request.uidx,
            doorbell,
            datagrams: (init.transport == Transport::Ud).then_some(context.device.link),
            geometry,
            rings,
            record,
            sent: 0,
            received: 0,
            send_scatter: limit(init.send_cq, init.transport == Transport::Rc && for_reads),
            receive_scatter: limit(init.recv_cq, init.transport != Transport::Ud),
        };
        Ok((pair, caps))
    }

    /// The doorbell record is the driver's to clear.
    pub fn reset(&mut self) {
        (self.sent, self.received) = (0, 0);
    }

    pub fn scatter_limit(&self, queue: Queue) -> usize {
        match queue {
            Queue::Send => self.send_scatter,
            Queue::Receive => self.receive_scatter,
        }
    }

    pub fn next_send(&mut self, uars: &Uars, neighbours: &Neighbours) -> Option<SendWork> {
        let (counter, geometry) = (self.sent, self.geometry);
        let waiting = usize::from(posted(&self.record, record::SEND, counter));
        if waiting == 0 || geometry.blocks == 0 || !uars.was_rung(self.doorbell) {
            return None;
        }
        let rings = self.rings.as_ref()?;
        let control: Control = rings.get(geometry.block(counter));
        let units = usize::from(control.units);
        let blocks = units.div_ceil(UNITS_PER_BLOCK);
        let cookie = send_cookie(counter, control.opcode);
        let malformed = || SendWork::invalid(cookie, Status::LocalQpOperation);
        let is_framed = (1..=MAX_UNITS).contains(&units)
            && (blocks..=geometry.blocks).contains(&waiting)
            && u16::from_be_bytes(control.counter) == counter
            && send::queue_pair(&control) == self.number;
        if !is_framed {
            // There is no telling where the next WQE starts.
            self.sent = counter.wrapping_add(waiting as u16);
            return Some(malformed());
        }
        let mut wqe = [0; MAX_UNITS.next_multiple_of(UNITS_PER_BLOCK) * UNIT];
        for block in wqe.chunks_mut(BLOCK).take(blocks) {
            rings.read(geometry.block(self.sent), block);
            self.sent = self.sent.wrapping_add(1);
        }
        let work = send::parse(&wqe[..units * UNIT], cookie, self.datagrams, neighbours);
        Some(work.unwrap_or_else(malformed))
    }

    pub fn next_receive(&mut self) -> Option<ReceiveWork> {
        let (
            counter,
            Geometry {
                receives, stride, ..
            },
        ) = (self.received, self.geometry);
        if receives == 0 || posted(&self.record, record::RECEIVE, counter) == 0 {
            return None;
        }
        self.received = counter.wrapping_add(1);
        let start = usize::from(counter) % receives * stride;
        Some(ReceiveWork {
            cookie: counter.into(),
            segments: read_segments(self.rings.as_ref()?, start..start + stride),
        })
    }
}

fn checked_request(
    context: &Opened,
    init: &QpInit,
    call: &Call<'_>,
) -> Result<mlx5::CreateQp, Errno> {
    use qp_flag::*;
    const BLOCK_MULTICAST_LOOPBACK: u32 = 1 << 1;
    let request: mlx5::CreateQp = call.request();
    let known = SIGNATURE | SCATTER_CQE | ALLOW_SCATTER_CQE | BFREG_INDEX | UAR_PAGE_INDEX;
    let has_valid_index = match context.device.cqe_version {
        0 => request.uidx == NO_USER_INDEX,
        _ => request.uidx < NO_USER_INDEX,
    };
    let is_valid = call.input().len() >= offset_of!(mlx5::CreateQp, ece_options)
        && is_cleared(call, offset_of!(mlx5::CreateQp, reserved))
        && request.flags & !known == 0
        && has_valid_index;
    require(is_valid, Errno::EINVAL)?;
    // WQE signatures are a debugging aid that this device lacks.
    let is_supported =
        init.flags & !BLOCK_MULTICAST_LOOPBACK == 0 && request.flags & SIGNATURE == 0;
    require(is_supported, Errno::EOPNOTSUPP)?;
    Ok(request)
}
