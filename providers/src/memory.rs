//! Memory that a driver shares with its device: rings and doorbell records.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rdma_sys::{Errno, Pages, page_size};

use crate::Error;

/// Zeroed, page-aligned memory for a ring. The ring and its kernel object each keep a clone.
pub fn ring_pages(bytes: usize) -> Result<Arc<Pages>, Error> {
    Ok(Arc::new(Pages::new(bytes)?))
}

/// Explains the refusal of a command that pins `bytes`.
pub fn pinning(bytes: usize) -> impl FnOnce(Errno) -> Error {
    move |errno| Error::Pinning { errno, bytes }
}

/// A cache line each, so that queues on different threads do not share one.
const RECORD_BYTES: usize = 64;

/// Hands out doorbell records, many to a page, since the kernel pins a page once per context.
#[derive(Clone, Default)]
pub struct Records(Arc<Mutex<Supply>>);

#[derive(Default)]
struct Supply {
    pages: Vec<Arc<Pages>>,
    /// Addresses in those pages.
    free: Vec<u64>,
}

/// 64 zeroed bytes. Its kernel object keeps a clone, so it is reused only after a destroy.
pub struct Record {
    address: u64,
    home: Records,
}

impl Records {
    fn supply(&self) -> MutexGuard<'_, Supply> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take(&self) -> Result<Arc<Record>, Error> {
        let mut supply = self.supply();
        if supply.free.is_empty() {
            let page = ring_pages(page_size())?;
            let offsets = (0..page_size()).step_by(RECORD_BYTES).rev();
            supply
                .free
                .extend(offsets.map(|offset| page.address() + offset as u64));
            supply.pages.push(page);
        }
        let address = supply.free.pop().expect("a page holds many");
        let record = Record {
            address,
            home: self.clone(),
        };
        // SAFETY: the record lies in its page, and neither the device nor another queue uses it.
        unsafe { record.as_ptr().write_bytes(0, RECORD_BYTES) };
        Ok(Arc::new(record))
    }
}

impl Record {
    pub fn as_ptr(&self) -> NonNull<u8> {
        NonNull::new(std::ptr::with_exposed_provenance_mut(self.address as usize))
            .expect("it lies in a mapping")
    }

    /// The address to give the kernel.
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.home.supply().free.push(self.address);
    }
}
