//! A shared receive queue, apart from its producer.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;

use rdma_providers::driver::NewSharedQueue;
use rdma_providers::with_ring;
use rdma_providers::work::SharedRing;
use rdma_sys::{Errno, Object};

use super::drain::{DRAIN_LIMIT, Reaper, UNREPORTED_DRAIN_LIMIT};
use super::prefixes::Prefixes;
use super::shared_ranges::Attachments;
use super::shared_recv::SharedReceiver;
use super::slot::{Finished, InFlight, Origin, Tag};
use crate::memory::domain::ProtectionDomain;
use crate::ring::TagMask;
use crate::ring::indexed::{self, Slots};
use crate::types::cause::Cause;
use crate::types::error::Result;
use crate::types::ids::QueuePairId;
use crate::types::trace::event;
use crate::types::util::lock;
use crate::work::completion::Completion;
use crate::work::request::local::Scope;

/// Kept by each handle and queue pair, and by a completion queue that may have a CQE for it.
pub(crate) struct SharedQueue {
    pub id: u64,
    pub depth: u32,
    pub(super) slots: Arc<Slots<InFlight>>,
    pub(super) prefixes: Option<Arc<Prefixes>>,
    pub attachments: Attachments,
    /// How long a failed queue pair may take to flush the receive that it had begun to fill.
    pub(super) drain_limit: Duration,
    pub(super) reaper: Arc<Reaper>,
    pub object: Object,
    pub domain: ProtectionDomain,
}

impl SharedQueue {
    /// `depth` and `segments` are at most what the queue was created with, a prefix aside.
    pub fn new(
        id: u64,
        mut new: NewSharedQueue,
        domain: &ProtectionDomain,
        (depth, segments): (u32, u32),
        is_datagram: bool,
    ) -> Result<(SharedReceiver, Arc<Self>)> {
        new.object.keep(domain.domain().object.clone());
        let prefixes = is_datagram
            .then(|| Prefixes::new(domain, new.indices as usize))
            .transpose()?;
        let (producer, slots) = indexed::new(new.indices, depth);
        let is_reported = with_ring!(AnySharedRing, &mut new.ring, |ring| ring.reports_last_wqe());
        let (attachments, ranges) = Attachments::new(new.indices, segments);
        let receiver = SharedReceiver {
            ranges,
            ring: new.ring,
            slots: producer,
            prefixes: prefixes.clone(),
            scope: Scope {
                domain: domain.id(),
                queue_pair: id,
            },
            depth,
            segments,
        };
        let queue = Self {
            id,
            depth,
            slots,
            prefixes,
            attachments,
            drain_limit: if is_reported {
                DRAIN_LIMIT
            } else {
                UNREPORTED_DRAIN_LIMIT
            },
            reaper: Arc::default(),
            object: new.object,
            domain: domain.clone(),
        };
        Ok((receiver, Arc::new(queue)))
    }

    /// Waits until the queue pairs that were dropped while they drained have been destroyed.
    pub fn await_dropped_queue_pairs(&self) {
        if self.domain.context().driver.in_owner_process() {
            self.reaper.wait();
        }
    }

    /// Destroys the queue, and cancels every outstanding receive.
    pub fn destroy(&mut self) -> Result<Vec<Completion>, Errno> {
        self.object.destroy()?;
        let origin = Origin {
            queue_pair: QueuePairId(self.id),
            generation: 0,
        };
        let cancel = |index| {
            // SAFETY: the kernel has destroyed the queue. No poller claims a slot any more, since one
            // that may have a CQE for it keeps `self`, which is borrowed exclusively.
            let (claim, finished) =
                unsafe { (self.slots.claim(index, TagMask::ANY)?, Finished::new()) };
            let tag = Tag(claim.tag());
            let completion = claim.take().0.complete(finished, tag, origin);
            Some(completion.failed(Cause::Cancelled.into()))
        };
        Ok(self.slots.indices().filter_map(cancel).collect())
    }
}

impl Drop for SharedQueue {
    fn drop(&mut self) {
        if let Err(errno) = self.destroy() {
            // The device may still write them. The buffers stay in their slots, and leak too.
            std::mem::forget(self.prefixes.take());
            std::mem::forget(std::mem::take(&mut *lock(&self.attachments.list)));
            // A forked child leaks nothing of its own, and must take no lock.
            if self.domain.context().driver.in_owner_process() {
                event!(
                    error,
                    "leaked a shared receive queue's buffers",
                    id = self.id,
                    cause = errno
                );
            }
        }
    }
}
