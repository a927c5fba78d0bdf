//! The registers of a context, which all its queues share.

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use rdma_sys::{Errno, Mapping, Verbs, barrier, mmio, page_size};

use super::layout::{CHUNK, UNIT, page, register};

pub struct Doorbells {
    page: Mapping,
    /// The half of the BlueFlame register to use next. Null while it is in use, or if there is none.
    free_half: AtomicPtr<u8>,
    half_bytes: usize,
    _blueflame: Option<Mapping>,
}

impl Doorbells {
    pub fn map(verbs: &Verbs, blueflame_bytes: u16) -> Result<Self, Errno> {
        let map = |page| verbs.map((page * page_size()) as u64, page_size());
        let page = map(page::DOORBELLS)?;
        let bytes = usize::from(blueflame_bytes);
        // BlueFlame only saves latency, so a context does without it if it cannot be mapped.
        let blueflame = (bytes.is_power_of_two() && (2 * CHUNK..=page_size()).contains(&bytes))
            .then(|| map(page::BLUEFLAME).ok())
            .flatten();
        let (first_half, half_bytes) = match &blueflame {
            Some(mapping) => (mapping.as_ptr().as_ptr(), bytes / 2),
            None => (ptr::null_mut(), 0),
        };
        Ok(Self {
            page,
            free_half: AtomicPtr::new(first_half),
            half_bytes,
            _blueflame: blueflame,
        })
    }

    /// The register that starts a send queue.
    pub fn send_register(&self) -> *mut u8 {
        self.page.as_ptr().as_ptr().wrapping_add(register::SEND)
    }

    /// The size of the longest WQE that BlueFlame takes, in units.
    pub fn blueflame_units(&self) -> u32 {
        (self.half_bytes / UNIT) as u32
    }

    /// Asks for a completion event, after the same request was written to the CQ's record.
    pub fn arm(&self, request: u64) {
        barrier::before_doorbell_record();
        // SAFETY: the register is aligned, and inside the page.
        unsafe {
            mmio::store64(
                self.page.as_ptr().as_ptr().add(register::ARM),
                request.to_be(),
            )
        };
    }

    /// Hands the device a copy of a WQE, which spares it a fetch. False if another thread is
    /// doing the same: a plain doorbell is then quicker than waiting.
    ///
    /// # Safety
    /// `wqe` is a finished WQE of `units`, from 1 to [`blueflame_units`](Self::blueflame_units).
    #[inline(always)]
    pub unsafe fn blueflame(&self, wqe: *const u8, units: u32) -> bool {
        // The WQE must be in memory first, for the device may drop the copy and fetch it after all.
        barrier::before_doorbell_record();
        let half = self.free_half.swap(ptr::null_mut(), Acquire);
        if half.is_null() {
            return false;
        }
        // On x86-64 the locked exchange has already kept the copy behind every earlier store.
        if cfg!(not(target_arch = "x86_64")) {
            barrier::before_write_combined();
        }
        let mut offset = 0;
        loop {
            // SAFETY: both the WQE's slot and the half are whole chunks that cover `units`.
            unsafe { mmio::copy64(half.add(offset), wqe.add(offset)) };
            offset += CHUNK;
            if offset >= units as usize * UNIT {
                break;
            }
        }
        // Inside the lock, or the next holder's stores could mix with these.
        barrier::after_write_combined();
        let other = half.map_addr(|address| address ^ self.half_bytes);
        self.free_half.store(other, Release);
        true
    }
}
