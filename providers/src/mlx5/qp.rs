//! Creating a queue pair. One buffer holds its receive ring and then its send ring.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{Arc, Mutex, PoisonError};

use rdma_sys::abi::mlx5::{self, context_resp_mask, qp_flag};
use zerocopy::IntoBytes;

use super::context::Context;
use super::layout::{
    BLOCK, INLINE_HEADER, MAX_UNITS, NO_USER_INDEX, UNIT, UNITS_PER_BLOCK, record,
};
use super::send::header;
use super::{RecvQueue, SendQueue, within};
use crate::Error;
use crate::connectx::record::RecordWord;
use crate::dispatch::{AnyRecvRing, AnySendRing};
use crate::driver::{Capabilities, NewQueuePair, QueuePairSpec, Receives, Scatter, Transport};
use crate::memory::{pinning, ring_pages};

/// A full ring must not look empty to a 16-bit counter.
const MAX_RING: usize = 1 << 15;
/// Enhanced connection establishment, version 1, with no option chosen.
const ECE_VERSION_1: u32 = 1 << 28;

pub(super) fn create(context: &Context, spec: &QueuePairSpec<'_>) -> Result<NewQueuePair, Error> {
    let send = SendSize::new(&context.device, spec)?;
    let recv = RecvSize::new(&context.device, spec.receives)?;
    let send_offset = recv.count * recv.stride;
    let pages = ring_pages(send_offset + send.blocks * BLOCK)?;
    let record = context.records.take()?;
    let user_index = context.user_indices.as_ref().map(UserIndices::take);
    let chosen = context.doorbells.choose(&context.verbs);

    let mut request = mlx5::CreateQp {
        buf_addr: pages.address(),
        db_addr: record.address(),
        sq_wqe_count: send.blocks as u32,
        rq_wqe_count: recv.count as u32,
        rq_wqe_shift: recv.stride.checked_ilog2().unwrap_or(0),
        flags: match spec.scatter {
            Scatter::Off => 0,
            Scatter::Receives => qp_flag::SCATTER_CQE,
            Scatter::ReceivesAndReads => qp_flag::SCATTER_CQE | qp_flag::ALLOW_SCATTER_CQE,
        },
        uidx: user_index
            .as_ref()
            .map_or(NO_USER_INDEX, |index| index.value),
        ..Default::default()
    };
    if let Some(uar) = chosen.as_ref().and_then(|doorbell| doorbell.uar) {
        request.flags |= qp_flag::UAR_PAGE_INDEX;
        request.bfreg_index = uar;
    }
    if context.device.comp_mask & context_resp_mask::ECE != 0 {
        request.ece_options = ECE_VERSION_1;
    }
    let (command, mut response) = (spec.command(), mlx5::CreateQpResp::default());
    // SAFETY: the object keeps the rings and the record.
    let (object, created) = unsafe {
        context
            .verbs
            .create_qp(&command, request.as_bytes(), response.as_mut_bytes())
    }
    .map_err(pinning(pages.len()))?;
    object.keep(pages.clone());
    object.keep(record.clone());
    let queue = user_index.map_or(created.qpn, |index| {
        object.keep(Arc::new(index));
        request.uidx
    });
    let doorbell = match chosen {
        Some(doorbell) => doorbell,
        None => context.doorbells.assigned(response.bfreg_index)?,
    };
    object.keep(doorbell.clone());

    let receives = || {
        RecvQueue::new(
            pages.clone(),
            recv.count,
            recv.stride,
            RecordWord::new::<{ record::RECEIVE }>(&record),
        )
    };
    let sends = SendQueue::new(
        pages.clone(),
        send_offset,
        send.blocks,
        created.qpn,
        RecordWord::new::<{ record::SEND }>(&record),
        doorbell,
    );
    Ok(NewQueuePair {
        object,
        number: created.qpn,
        queue,
        send: AnySendRing::Mlx5(sends),
        capabilities: Capabilities {
            inline: send.inline as u32,
            inline_within_mtu: false,
            immediates: true,
            fences: true,
            counter_mask: u16::MAX,
            can_post_nothing: true,
            // The kernel turns scatter on only for these.
            scatter: spec.scatter.min(match spec.transport {
                Transport::Rc => Scatter::ReceivesAndReads,
                Transport::Uc => Scatter::Receives,
                Transport::Ud | Transport::Srd => Scatter::Off,
            }),
            flushes_on_request: false,
        },
        recv: (recv.count > 0).then(receives).map(AnyRecvRing::Mlx5),
        inline_receives: None,
        unordered: None,
    })
}

struct SendSize {
    blocks: usize,
    inline: usize,
}

impl SendSize {
    /// Room for the largest WQE of every request. An atomic always fits one block.
    fn new(device: &mlx5::AllocUcontextResp, spec: &QueuePairSpec<'_>) -> Result<Self, Error> {
        let header = match spec.transport {
            Transport::Rc | Transport::Uc => header::RDMA,
            Transport::Ud | Transport::Srd => header::DATAGRAM,
        };
        let max_units = MAX_UNITS.min(usize::from(device.max_sq_desc_sz) / UNIT);
        let payload_units = |units: usize| units.min(max_units).saturating_sub(header);
        let inline_room = |units| (payload_units(units) * UNIT).saturating_sub(INLINE_HEADER);
        let (segments, inline) = (spec.send_segments as usize, spec.inline as usize);
        within("send segment count", segments, payload_units(max_units))?;
        within("inline data", inline, inline_room(max_units))?;

        let units = header + segments.max((INLINE_HEADER + inline).div_ceil(UNIT));
        let blocks_each = units.div_ceil(UNITS_PER_BLOCK);
        let max_depth = MAX_RING.min(device.max_send_wqebb as usize) / blocks_each;
        let depth = spec.send_depth as usize;
        let what = "send depth (at this many segments and inline bytes)";
        within(what, depth, max_depth)?;
        Ok(Self {
            blocks: (depth * blocks_each).next_power_of_two(),
            inline: inline_room(blocks_each * UNITS_PER_BLOCK),
        })
    }
}

#[derive(Default)]
struct RecvSize {
    count: usize,
    stride: usize,
}

impl RecvSize {
    fn new(device: &mlx5::AllocUcontextResp, receives: Receives<'_>) -> Result<Self, Error> {
        let Receives::Own(size) = receives else {
            return Ok(Self::default());
        };
        let (depth, segments) = (size.depth as usize, size.segments as usize);
        let max_segments = usize::from(device.max_rq_desc_sz) / UNIT;
        within(
            "receive depth",
            depth,
            MAX_RING.min(device.max_recv_wr as usize),
        )?;
        within("receive segment count", segments, max_segments)?;
        let stride = segments.next_power_of_two() * UNIT;
        Ok(Self {
            // The send ring that follows must start on a block.
            count: depth.next_power_of_two().max(BLOCK / stride),
            stride,
        })
    }
}

/// Hands out the lowest unused user index, so that a table of queue pairs stays dense.
#[derive(Clone, Default)]
pub(super) struct UserIndices(Arc<Mutex<Unused>>);

#[derive(Default)]
struct Unused {
    returned: BinaryHeap<Reverse<u32>>,
    first_fresh: u32,
}

struct UserIndex {
    value: u32,
    home: UserIndices,
}

impl UserIndices {
    /// A device runs out of queue pairs before this runs out of 24-bit indices.
    fn take(&self) -> UserIndex {
        let mut unused = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Reverse(value) = unused.returned.pop().unwrap_or(Reverse(unused.first_fresh));
        unused.first_fresh = unused.first_fresh.max(value + 1);
        let home = self.clone();
        UserIndex { value, home }
    }
}

impl Drop for UserIndex {
    fn drop(&mut self) {
        let mut unused = self.home.0.lock().unwrap_or_else(PoisonError::into_inner);
        unused.returned.push(Reverse(self.value));
    }
}
