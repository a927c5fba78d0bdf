//! One outstanding request.
#![allow(unsafe_code)]

use crate::memory::Buffers;
use crate::verbs::qp::QueuePairId;
use crate::work::completion::{Completion, Kind};

const KIND_SHIFT: u32 = u16::BITS;
const LENGTH_SHIFT: u32 = u32::BITS;
const IS_FLUSH: u32 = (Kind::Flush as u32) << KIND_SHIFT;

pub(crate) struct Slot {
    token: u64,
    buffers: Buffers,
    /// The counter, the kind and the length, so that one store writes them and one test checks them.
    packed: u64,
}

/// The bits that [`Slot::is_plainly_for`] compares.
#[derive(Clone, Copy)]
pub(crate) struct CounterMask(u32);

impl CounterMask {
    pub fn new(bits: u16) -> Self {
        Self(u32::from(bits) | IS_FLUSH)
    }

    #[inline(always)]
    pub fn bits(self) -> u16 {
        self.0 as u16
    }
}

impl Slot {
    /// `length` is how many bytes the device may write; 0 for SEND and WRITE.
    #[inline(always)]
    pub fn new(token: u64, buffers: Buffers, kind: Kind, length: u32) -> Self {
        Self {
            token,
            buffers,
            packed: (kind as u64) << KIND_SHIFT | u64::from(length) << LENGTH_SHIFT,
        }
    }

    /// Adds what the CQE of a send-queue request will carry.
    #[inline(always)]
    pub fn counted(mut self, counter: u16) -> Self {
        self.packed |= u64::from(counter);
        self
    }

    #[inline(always)]
    pub fn counter(&self) -> u16 {
        self.packed as u16
    }

    #[inline(always)]
    pub fn kind(&self) -> Kind {
        // SAFETY: `new` put a `Kind`, which is one byte, in these bits.
        unsafe { std::mem::transmute((self.packed >> KIND_SHIFT) as u8) }
    }

    /// `None` if it is the queue's own request.
    #[inline(always)]
    pub fn unless_flush(self) -> Option<Self> {
        if self.packed as u32 & IS_FLUSH == 0 {
            return Some(self);
        }
        // It has no buffers; this spares the caller their drop code.
        std::mem::forget(self);
        None
    }

    #[inline(always)]
    pub fn length(&self) -> u32 {
        (self.packed >> LENGTH_SHIFT) as u32
    }

    #[inline(always)]
    pub fn has_buffers(&self) -> bool {
        !self.buffers.is_empty()
    }

    /// Whether it is a user's request, and the one whose CQE carries `counter`.
    #[inline(always)]
    pub fn is_plainly_for(&self, counter: u16, mask: CounterMask) -> bool {
        (self.packed as u32 ^ u32::from(counter)) & mask.0 == 0
    }

    /// Its completion, as a plain success.
    #[inline(always)]
    pub fn complete(self, queue_pair: QueuePairId) -> Completion {
        let (kind, length) = (self.kind(), self.length());
        Completion {
            token: self.token,
            queue_pair,
            buffers: self.buffers,
            kind,
            length,
            immediate: None,
            failure: None,
            datagram: None,
        }
    }
}
