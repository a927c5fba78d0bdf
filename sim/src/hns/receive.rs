//! Receive WQEs, the counters of work queues, and shared receive queues.

use rdma_providers::hns::layout::{HARDWARE_PAGE, received, segment};
use rdma_sys::abi::hns;

use super::cq::cookie;
use super::{Chip, MAX_WQES, pin_record, require};
use crate::frontend::{Call, Errno, Pinned, ReceiveWork, Segment, SrqInit};

/// An array of descriptors in pinned memory.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Area {
    pub offset: usize,
    /// A power of two, or 0.
    pub entries: u32,
    pub stride: usize,
}

impl Area {
    pub fn at(offset: usize, entries: u32, stride: usize) -> Self {
        Self {
            offset,
            entries,
            stride,
        }
    }

    /// Where the next area starts.
    pub fn end(&self) -> usize {
        self.offset + (self.entries as usize * self.stride).next_multiple_of(HARDWARE_PAGE)
    }

    pub fn index(&self, number: u32) -> u32 {
        number & (self.entries - 1)
    }

    pub fn slot(&self, number: u32) -> usize {
        self.offset + self.index(number) as usize * self.stride
    }
}

/// How many WQEs a queue was given, and how many the device has taken.
#[derive(Default)]
pub(super) struct Counters {
    pub record: Option<Pinned>,
    /// The count in the last doorbell.
    pub rung: u16,
    /// The count that the kernel passed on with a flush. Later WQEs wait for another.
    pub flush_to: Option<u16>,
    pub taken: u16,
}

impl Counters {
    pub fn new(record: Option<Pinned>) -> Self {
        Self {
            record,
            ..Self::default()
        }
    }

    fn posted(&self) -> u16 {
        (self.record.as_ref()).map_or(self.rung, |record| record.get::<u32>(0) as u16)
    }

    /// How many WQEs wait in a ring of `entries`. A count that no such ring can have means none.
    pub fn waiting(&self, entries: u32) -> u32 {
        let posted = self.flush_to.unwrap_or_else(|| self.posted());
        Some(posted.wrapping_sub(self.taken).into())
            .filter(|count| *count <= entries)
            .unwrap_or(0)
    }

    /// The number of the next WQE, which is then gone.
    pub fn take(&mut self) -> u32 {
        let number = self.taken;
        self.taken = number.wrapping_add(1);
        number.into()
    }

    pub fn start_flush(&mut self) {
        self.flush_to = Some(self.posted());
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.record.take());
    }
}

pub(super) fn parse_segment(words: &[u32]) -> Segment {
    let address = &words[segment::ADDRESS_OFFSET / size_of::<u32>()..];
    Segment {
        address: u64::from(address[0]) | u64::from(address[1]) << 32,
        length: segment::LENGTH.get(words),
        key: segment::KEY.get(words),
    }
}

pub(super) fn read_segment(memory: &Pinned, offset: usize) -> Segment {
    parse_segment(&memory.get::<[u32; segment::BYTES / size_of::<u32>()]>(offset))
}

/// Reads a receive WQE. HIP08 stops at the end marker; HIP09 knows none, and takes every entry.
pub(super) fn read_receive(chip: &Chip, memory: &Pinned, wqes: Area, number: u32) -> ReceiveWork {
    let start = wqes.slot(number);
    let segments = (start..start + wqes.stride)
        .step_by(segment::BYTES)
        .map(|offset| read_segment(memory, offset))
        .take_while(|entry| !(chip.is_hip08 && entry.length == segment::END_OF_LIST))
        .filter(|entry| entry.length != 0);
    ReceiveWork {
        cookie: cookie(received::SEND, wqes.index(number)),
        segments: segments.collect(),
    }
}

/// Marks the entries of an index ring that hold no index, where doorbells can be lost.
const NO_INDEX: u32 = u32::MAX;

pub(super) struct Srq {
    memory: Pinned,
    wqes: Area,
    index_memory: Pinned,
    indices: Area,
    pub counters: Counters,
}

impl Srq {
    pub fn create(chip: &Chip, init: &SrqInit, call: &mut Call<'_>) -> Result<Self, Errno> {
        require(init.max_wr <= MAX_WQES && (1..=chip.max_receive_slots()).contains(&init.max_sge))?;
        let request: hns::CreateSrq = call.request();
        let entries = init.max_wr.next_power_of_two();
        let wqes = Area::at(
            0,
            entries,
            init.max_sge.next_power_of_two() as usize * segment::BYTES,
        );
        let indices = Area::at(0, entries, size_of::<u32>());
        let index_memory = call.pin(request.que_addr, indices.end())?;
        let memory = call.pin(request.buf_addr, wqes.end())?;
        let has_record = chip.srq_record && request.req_cap_flags & hns::srq_cap::RECORD_DB != 0;
        let counters = Counters::new(pin_record(call, has_record, request.db_addr)?);
        if !has_record {
            index_memory.put(0, &vec![NO_INDEX; entries as usize][..]);
        }
        call.respond(&hns::CreateSrqResp {
            srqn: init.number,
            cap_flags: if has_record {
                hns::srq_cap_resp::RECORD_DB
            } else {
                0
            },
        });
        Ok(Self {
            memory,
            wqes,
            index_memory,
            indices,
            counters,
        })
    }

    /// The `max_wr` and `max_sge` to report.
    pub fn caps(&self) -> (u32, u32) {
        (
            self.wqes.entries,
            (self.wqes.stride / segment::BYTES) as u32,
        )
    }

    /// Counts the indices that were written, in place of doorbells that may have been overwritten.
    pub fn assume_rung(&mut self) {
        while self.counters.record.is_none()
            && self.waiting() < self.wqes.entries
            && self.index_at(self.counters.rung.into()) != NO_INDEX
        {
            self.counters.rung = self.counters.rung.wrapping_add(1);
        }
    }

    fn index_at(&self, position: u32) -> u32 {
        self.index_memory.get(self.indices.slot(position))
    }

    pub fn waiting(&self) -> u32 {
        self.counters.waiting(self.wqes.entries)
    }

    pub fn next(&mut self, chip: &Chip) -> Option<ReceiveWork> {
        let position = (self.waiting() > 0).then(|| self.counters.take())?;
        let index = self.index_at(position);
        if self.counters.record.is_none() {
            self.index_memory
                .put(self.indices.slot(position), &NO_INDEX);
        }
        Some(read_receive(chip, &self.memory, self.wqes, index))
    }
}
