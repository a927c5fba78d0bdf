//! Requests for completion events.
//!
//! Queues share the arm register, so requests are read from each queue's doorbell record. Like the
//! device, this ignores a request whose sequence number has already had its event.

use rdma_providers::completion::{POSITION_MASK, distance};
use rdma_providers::mlx5::layout::{arm, record};
use rdma_sys::endian::Be32;

use crate::frontend::{Arm, Pinned};

/// No request looks like this. A driver's first one can be all zeros, so it would go unnoticed in
/// a zeroed record.
const NO_REQUEST: u32 = u32::MAX;

pub(super) struct Arming {
    /// The record's word when it was last read.
    seen: u32,
    /// The latest request that counted, and whether it has had its event.
    current: Option<u32>,
    is_spent: bool,
    /// That request, until the core has heard of it.
    unreported: Option<Arm>,
    /// The position after the last solicited or failed CQE, while that may be unconsumed.
    after_solicited: Option<u32>,
}

impl Arming {
    pub fn new(record: &Pinned) -> Self {
        record.put(record::ARM, &Be32::new(NO_REQUEST));
        Self {
            seen: NO_REQUEST,
            current: None,
            is_spent: false,
            unreported: None,
            after_solicited: None,
        }
    }

    /// Notices a new request. `produced` is the position of the next CQE.
    pub fn observe(&mut self, record: &Pinned, produced: u32) {
        let word = record.get::<Be32>(record::ARM).get();
        let sequence = |word: u32| word >> arm::SEQUENCE_SHIFT & arm::SEQUENCE_MASK;
        let is_new = std::mem::replace(&mut self.seen, word) != word;
        if !is_new || self.is_spent && self.current.map(sequence) == Some(sequence(word)) {
            return;
        }
        let request = Arm {
            solicited_only: word & arm::SOLICITED_ONLY != 0,
            consumer_index: word & POSITION_MASK,
        };
        let newest = if request.solicited_only {
            self.after_solicited
        } else {
            Some(produced)
        };
        self.is_spent = newest.is_some_and(|end| distance(request.consumer_index, end) > 0);
        self.current = Some(word);
        self.unreported = Some(request);
    }

    /// Notes a CQE, which ends at `produced`.
    pub fn completed(&mut self, is_solicited: bool, consumed: u32, produced: u32) {
        let unconsumed = self
            .after_solicited
            .filter(|&end| distance(consumed, end) > 0);
        self.after_solicited = is_solicited.then_some(produced).or(unconsumed);
        let counts = |word| is_solicited || word & arm::SOLICITED_ONLY == 0;
        self.is_spent |= self.current.is_some_and(counts);
    }

    pub fn take(&mut self) -> Option<Arm> {
        self.unreported.take()
    }
}
