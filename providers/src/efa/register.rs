//! Mapping what the kernel offers.

use std::ptr::NonNull;

use rdma_sys::{Mapping, Verbs, mmio, page_size};

use crate::Error;

/// Memory of the kernel's or the device's, which stays mapped until this is dropped.
pub struct Mapped {
    start: NonNull<u8>,
    _mapping: Mapping,
}

// SAFETY: it is an address in the mapping that it owns, and gives no access by itself.
unsafe impl Send for Mapped {}
// SAFETY: `&Mapped` gives only the address.
unsafe impl Sync for Mapped {}

impl Mapped {
    /// Maps `length` bytes that start `offset` into an entry, at a multiple of `alignment`.
    pub fn new(
        verbs: &Verbs,
        key: u64,
        offset: u32,
        length: usize,
        alignment: usize,
    ) -> Result<Self, Error> {
        let offset = offset as usize;
        if !offset.is_multiple_of(alignment) {
            return Err(Error::Unexpected(format!("a ring at offset {offset}")));
        }
        let mapping = verbs.map(key, (offset + length).next_multiple_of(page_size()))?;
        Ok(Self {
            // SAFETY: the mapping is longer than the offset.
            start: unsafe { mapping.as_ptr().add(offset) },
            _mapping: mapping,
        })
    }

    #[inline(always)]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }
}

/// A 32-bit register in uncached memory.
pub struct Doorbell(Mapped);

impl Doorbell {
    pub fn map(verbs: &Verbs, key: u64, offset: u32) -> Result<Self, Error> {
        Mapped::new(verbs, key, offset, size_of::<u32>(), align_of::<u32>()).map(Self)
    }

    /// It orders nothing.
    #[inline(always)]
    pub fn ring(&self, value: u32) {
        // SAFETY: the register is aligned, and mapped for as long as `self` lives.
        unsafe { mmio::store32(self.0.start.as_ptr(), value) }
    }
}
