//! Reading receive WQEs, and shared receive queues.

use rdma_providers::mlx5::layout::{SharedLink, UNIT, record};
use rdma_sys::abi::mlx5::{self, srq_flag};
use rdma_sys::endian::Be32;

use super::{MAX_RECV_WQE_BYTES, MAX_RING, is_cleared, pin_ring, require};
use crate::connectx::{posted, read_segments};
use crate::frontend::{Call, Errno, Pinned, ReceiveWork, SrqInit};

/// The device's number for a shared receive queue. In a CQE, 0 means that there is none.
pub(super) fn shared_number(srq: u32) -> u32 {
    srq + 1
}

pub(super) struct SharedQueue {
    ring: Pinned,
    record: Pinned,
    count: usize,
    stride: usize,
    /// The index of the next WQE, from the link in the last one.
    head: usize,
    fetched: u16,
}

impl SharedQueue {
    pub fn create(init: &SrqInit, call: &mut Call<'_>) -> Result<Self, Errno> {
        let request: mlx5::CreateSrq = call.request();
        // The driver lets one segment too many through, for the firmware to refuse.
        let is_valid = init.max_wr < MAX_RING
            && (init.max_sge as usize) < usize::from(MAX_RECV_WQE_BYTES) / UNIT
            && (request.reserved0, request.reserved1) == (0, 0)
            && is_cleared(call, size_of_val(&request));
        require(is_valid, Errno::EINVAL)?;
        require(request.flags & srq_flag::SIGNATURE == 0, Errno::EOPNOTSUPP)?;
        let count = (init.max_wr as usize + 1).next_power_of_two();
        let stride = (init.max_sge as usize + 1).next_power_of_two().max(2) * UNIT;
        let queue = Self {
            ring: pin_ring(call, request.buf_addr, count * stride)?,
            record: call.pin_record(request.db_addr, size_of::<Be32>())?,
            count,
            stride,
            head: 0,
            fetched: 0,
        };
        call.respond(&mlx5::CreateSrqResp {
            srqn: shared_number(init.number),
            reserved: 0,
        });
        Ok(queue)
    }

    pub fn capacity(&self) -> u32 {
        self.count as u32 - 1
    }

    pub fn posted(&self) -> u32 {
        posted(&self.record, record::RECEIVE, self.fetched).into()
    }

    pub fn next(&mut self) -> Option<ReceiveWork> {
        if self.posted() == 0 {
            return None;
        }
        let (index, start) = (self.head, self.head * self.stride);
        self.head = usize::from(self.ring.get::<SharedLink>(start).next.get()) % self.count;
        self.fetched = self.fetched.wrapping_add(1);
        Some(ReceiveWork {
            cookie: index as u64,
            segments: read_segments(
                &self.ring,
                start + size_of::<SharedLink>()..start + self.stride,
            ),
        })
    }
}
