//! The one kind of ring that rxe has: a header with two indices, then the slots.
//!
//! Indices are stored masked and one slot stays empty. The other side is the kernel on some CPU,
//! so acquire and release are all the ordering that is needed.

use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;

use rdma_sys::abi::rxe::{MmInfo, QueueBuf};
use rdma_sys::{Mapping, Verbs};

use crate::Error;

pub(super) struct Ring {
    mapping: Mapping,
    slot_shift: u32,
    mask: u32,
}

impl Ring {
    /// Maps a new ring, and checks that it holds `entries` entries of `entry_bytes`.
    pub fn map(
        verbs: &Verbs,
        place: MmInfo,
        entries: u32,
        entry_bytes: usize,
    ) -> Result<Self, Error> {
        let unexpected = || {
            let size = place.size;
            Error::Unexpected(format!(
                "a ring of {size} bytes cannot hold {entries} entries of {entry_bytes} bytes"
            ))
        };
        let room = (place.size as usize)
            .checked_sub(size_of::<QueueBuf>())
            .ok_or_else(unexpected)?;
        let mapping = verbs.map(place.offset, place.size as usize)?;
        // SAFETY: the mapping starts with a header, which is at rest until the queue is used.
        let QueueBuf {
            log2_elem_size: slot_shift,
            index_mask: mask,
            ..
        } = unsafe { mapping.as_ptr().cast().read() };
        let slots = mask as usize + 1;
        let is_sound = slot_shift < u32::BITS
            && entry_bytes <= 1 << slot_shift
            && slots.is_power_of_two()
            && entries <= mask
            && slots << slot_shift <= room;
        is_sound
            .then_some(Self {
                mapping,
                slot_shift,
                mask,
            })
            .ok_or_else(unexpected)
    }

    /// How many entries it holds.
    pub fn capacity(&self) -> u32 {
        self.mask
    }

    /// The index of a position that counts entries since creation.
    #[inline]
    pub fn index(&self, position: u32) -> u32 {
        position & self.mask
    }

    #[inline]
    pub fn slot<Entry>(&self, position: u32) -> NonNull<Entry> {
        let offset = size_of::<QueueBuf>() + ((self.index(position) as usize) << self.slot_shift);
        // SAFETY: `map` checked that every slot lies in the mapping.
        unsafe { self.mapping.as_ptr().add(offset).cast() }
    }

    #[inline]
    pub fn producer(&self) -> &AtomicU32 {
        self.header_word(offset_of!(QueueBuf, producer_index))
    }

    #[inline]
    pub fn consumer(&self) -> &AtomicU32 {
        self.header_word(offset_of!(QueueBuf, consumer_index))
    }

    #[inline]
    fn header_word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: both indices are aligned words of the header, which both sides access atomically.
        unsafe { self.mapping.as_ptr().add(offset).cast().as_ref() }
    }
}
