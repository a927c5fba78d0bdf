//! Memory that a driver shares with its device: rings and doorbell records.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};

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

/// A page, and an offset in it.
type Place = (Arc<Pages>, usize);

/// Hands out doorbell records, many to a page, since the kernel pins a page once per context.
#[derive(Clone, Default)]
pub struct Records {
    free: Arc<Mutex<Vec<Place>>>,
}

/// 64 zeroed bytes. Its kernel object keeps a clone, so it is reused only after a destroy.
pub struct Record {
    page: Arc<Pages>,
    offset: usize,
    home: Records,
}

impl Records {
    pub fn take(&self) -> Result<Arc<Record>, Error> {
        let mut free = self.free.lock().unwrap_or_else(PoisonError::into_inner);
        let (page, offset) = match free.pop() {
            Some(record) => record,
            None => {
                let page = ring_pages(page_size())?;
                let others = (RECORD_BYTES..page_size()).step_by(RECORD_BYTES).rev();
                free.extend(others.map(|offset| (page.clone(), offset)));
                (page, 0)
            }
        };
        let record = Record {
            page,
            offset,
            home: self.clone(),
        };
        // SAFETY: the record lies in its page, and neither the device nor another queue uses it.
        unsafe { record.as_ptr().write_bytes(0, RECORD_BYTES) };
        Ok(Arc::new(record))
    }
}

impl Record {
    pub fn as_ptr(&self) -> NonNull<u8> {
        // SAFETY: `offset` is within the page.
        unsafe { self.page.as_ptr().add(self.offset) }
    }

    /// The address to give the kernel.
    pub fn address(&self) -> u64 {
        self.as_ptr().as_ptr().expose_provenance() as u64
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let mut free = self
            .home
            .free
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        free.push((self.page.clone(), self.offset));
    }
}
