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
        Ok(Self::new(page, blueflame, bytes))
    }

    /// `page` is a whole page. `blueflame` starts with a register of `bytes`, a power of two.
    pub fn new(page: Mapping, blueflame: Option<Mapping>, bytes: usize) -> Self {
        let (first_half, half_bytes) = match &blueflame {
            Some(mapping) => (mapping.as_ptr().as_ptr(), bytes / 2),
            None => (ptr::null_mut(), 0),
        };
        Self {
            page,
            free_half: AtomicPtr::new(first_half),
            half_bytes,
            _blueflame: blueflame,
        }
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

#[cfg(test)]
mod tests {
    use std::slice;
    use std::sync::Arc;

    use rdma_sys::Pages;

    use super::*;
    use crate::driver::Transport;
    use crate::memory::ring_pages;
    use crate::mlx4::{SendQueue, Shape, cursor::Cursor};
    use crate::work::{Operation, Payload, SendRing, Work};

    const NUMBER: u32 = 0x12_3456;
    const HALF: usize = 256;

    fn queue() -> (SendQueue, Arc<Doorbells>) {
        let page = || Mapping::from(Pages::new(page_size()).unwrap());
        let doorbells = Arc::new(Doorbells::new(page(), Some(page()), 2 * HALF));
        let shape = Shape::sends(Transport::Rc, 8, 1, 300).unwrap();
        let cursor = Cursor::new(&ring_pages(shape.bytes()).unwrap(), 0, shape);
        let queue = SendQueue::new(cursor, doorbells.clone(), NUMBER, Transport::Rc);
        (queue, doorbells)
    }

    fn send_inline(queue: &mut SendQueue, bytes: &[u8]) {
        let work = Work {
            operation: Operation::Send { immediate: None },
            signaled: true,
            solicited: false,
            fenced: false,
        };
        // SAFETY: no test posts more than the queue was made for.
        unsafe {
            let written = queue.write(work, Payload::Inline(bytes));
            queue.ring(written, true).unwrap();
        }
    }

    /// The send doorbell and the BlueFlame register.
    fn registers(doorbells: &Doorbells) -> (&[u8], &[u8]) {
        let blueflame = doorbells._blueflame.as_ref().unwrap().as_ptr().as_ptr();
        // SAFETY: both are plain memory here, and the caller posts nothing while it looks.
        unsafe {
            let send = slice::from_raw_parts(doorbells.send_register(), 4);
            (send, slice::from_raw_parts(blueflame, 2 * HALF))
        }
    }

    #[test]
    fn blueflame_copies_name_their_queue_and_alternate_halves() {
        let (mut queue, doorbells) = queue();
        send_inline(&mut queue, b"ab");
        send_inline(&mut queue, &[7; 45]);
        let (send, blueflame) = registers(&doorbells);
        assert_eq!(send, [0; 4]);
        let (first, second) = blueflame.split_at(HALF);
        assert_eq!(first[..8], [0, 0, 0, 0x0a, 0x12, 0x34, 0x56, 2]);
        assert_eq!(first[16..22], [0x80, 0, 0, 2, b'a', b'b']);
        assert_eq!(second[..8], [0, 0, 1, 0x0a, 0x12, 0x34, 0x56, 5]);
        assert_eq!(second[64..69], [0x80, 0, 0, 1, 7]);
    }

    #[test]
    fn a_busy_register_or_a_long_wqe_gets_the_plain_doorbell() {
        for (is_busy, length) in [(true, 1), (false, HALF)] {
            let (mut queue, doorbells) = queue();
            if is_busy {
                doorbells.free_half.store(ptr::null_mut(), Release);
            }
            send_inline(&mut queue, &vec![1; length]);
            let untouched = &[0; 2 * HALF][..];
            assert_eq!(
                registers(&doorbells),
                (&[0x12, 0x34, 0x56, 0][..], untouched)
            );
            assert_eq!(doorbells.free_half.load(Acquire).is_null(), is_busy);
        }
    }
}
