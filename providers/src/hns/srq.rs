//! The shared receive queue: an array of WQEs, and a ring of the indices of those posted.

use rdma_sys::abi::{self, hns};
use zerocopy::IntoBytes;

use super::context::{Context, agree};
use super::layout::doorbell;
use super::recv::{Shape, Wqes};
use super::ring::{Place, Producer, area_bytes};
use crate::Error;
use crate::dispatch::{AnySharedRing, rarely};
use crate::driver::{NewSharedQueue, SharedSpec};
use crate::memory::{pinning, ring_pages};
use crate::work::{Segment, SharedRing};

pub struct SharedQueue {
    wqes: Wqes,
    /// The ring of indices, in the same pages as the WQEs and as long.
    posted: Place,
    producer: Producer,
    /// A bit for each free WQE. The lowest goes first, so a lightly used queue stays in cache.
    free: Box<[u64]>,
    /// No earlier word of `free` has a bit set.
    first_free: usize,
}

pub(super) fn create(context: &Context, spec: &SharedSpec<'_>) -> Result<NewSharedQueue, Error> {
    let shape = Shape::new(spec.size.depth, spec.size.segments, context.is_hip08);
    // The kernel pins the two separately, each from the start of a CPU page.
    let posted_offset = shape.bytes().next_multiple_of(rdma_sys::page_size());
    let pages = ring_pages(posted_offset + area_bytes(shape.entries, size_of::<u32>()))?;
    let record = context.records.take()?;
    let command = abi::CreateSrq {
        max_sge: shape.slots,
        ..spec.command()
    };
    let request = hns::CreateSrq {
        buf_addr: pages.address(),
        db_addr: record.address(),
        que_addr: pages.address() + posted_offset as u64,
        req_cap_flags: hns::srq_cap::RECORD_DB,
        reserved: 0,
    };
    let mut response = hns::CreateSrqResp::default();
    // SAFETY: the object keeps the pages and the record.
    let (object, created) = unsafe {
        context
            .verbs
            .create_srq(&command, request.as_bytes(), response.as_mut_bytes())
    }
    .map_err(pinning(pages.len()))?;
    object.keep(pages.clone());
    object.keep(record.clone());
    agree("shared receives", shape.entries, created.max_wr)?;
    agree("segments per shared receive", shape.slots, created.max_sge)?;

    let register =
        context.register_unless(response.cap_flags & hns::srq_cap_resp::RECORD_DB != 0)?;
    let queue = SharedQueue {
        posted: Place::in_pages(&pages, posted_offset),
        wqes: Wqes::new(pages, 0, shape),
        producer: Producer::new(record, register, doorbell::SHARED_RECEIVE, response.srqn),
        free: vec![u64::MAX; shape.entries.div_ceil(u64::BITS) as usize].into(),
        first_free: 0,
    };
    Ok(NewSharedQueue {
        object,
        ring: AnySharedRing::Hns(queue),
        // With fewer outstanding than this, the lowest free index is below it.
        indices: spec.size.depth,
    })
}

// SAFETY: a WQE names only its segments, and an index is handed out again only once it is freed.
unsafe impl SharedRing for SharedQueue {
    #[inline(always)]
    fn next_index(&self) -> u32 {
        let word = (self.first_free..)
            .find(|&word| self.free[word] != 0)
            .expect("one is free");
        word as u32 * u64::BITS + self.free[word].trailing_zeros()
    }

    #[inline(always)]
    unsafe fn write(&mut self, segments: &[Segment]) -> u32 {
        // SAFETY: a WQE is free, and none is in a word before `first_free`, so the search ends within
        // the map.
        let bits = unsafe {
            while *self.free.get_unchecked(self.first_free) == 0 {
                rarely();
                self.first_free += 1;
            }
            self.free.get_unchecked_mut(self.first_free)
        };
        let index = self.first_free as u32 * u64::BITS + bits.trailing_zeros();
        *bits &= *bits - 1;

        let position = u32::from(self.producer.count) & self.wqes.mask;
        self.producer.count = self.producer.count.wrapping_add(1);
        // SAFETY: the WQE is free, and the ring has an entry for each WQE, so one is free too.
        unsafe {
            self.wqes.write(index, segments);
            self.posted.put(position as usize * size_of::<u32>(), index);
        }
        index
    }

    #[inline(always)]
    fn ring(&mut self) {
        self.producer.publish();
    }

    #[inline(always)]
    unsafe fn free(&mut self, index: u32) {
        let word = (index / u64::BITS) as usize;
        // SAFETY: the index came from `write`, so it has a bit.
        unsafe { *self.free.get_unchecked_mut(word) |= 1 << (index % u64::BITS) };
        if word < self.first_free {
            self.first_free = word;
        }
    }
}
