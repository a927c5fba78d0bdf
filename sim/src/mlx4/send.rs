//! Taking send WQEs by their owner bits, and fetching ahead as the device does.

use rdma_providers::mlx4::geometry::Shape;
use rdma_providers::mlx4::layout::{CHUNK, Control, MAX_WQE_BYTES, STAMP, UNIT, control};
use rdma_sys::endian::Be32;

use super::wqe::Decoder;
use crate::frontend::{Link, Pinned, QpInit, SendWork, Status};

pub(super) struct SendRing {
    decoder: Decoder,
    offset: usize,
    shape: Shape,
    taken: u32,
    prefetches: bool,
    /// The chunks of the next WQE that had no stamp when they were fetched early, by offset.
    prefetched: Vec<(usize, [u8; CHUNK])>,
}

impl SendRing {
    pub fn new(init: &QpInit, link: Link, offset: usize, shape: Shape, prefetches: bool) -> Self {
        Self {
            decoder: Decoder::new(init, link),
            offset,
            shape,
            taken: 0,
            prefetches,
            prefetched: Vec::new(),
        }
    }

    pub fn reset(&mut self) {
        self.taken = 0;
        self.prefetched.clear();
    }

    fn slot(&self) -> usize {
        self.offset + (self.taken % self.shape.slots) as usize * self.shape.stride
    }

    pub fn next(&mut self, buffer: &Pinned) -> Option<SendWork> {
        let slot = self.slot();
        let owner = buffer.get::<Be32>(slot).get() & control::OWNER;
        if (owner != 0) != (self.taken & self.shape.slots != 0) {
            return None;
        }
        let counter = self.taken as u16;
        let units = buffer.get::<Control>(slot).fence_size & control::SIZE_MASK;
        let length = usize::from(units) * UNIT;
        let mut bytes = [0; MAX_WQE_BYTES];
        let wqe = &mut bytes[..length.min(self.shape.stride)];
        buffer.read(slot, wqe);

        // The device would send a stale chunk's data. Failing the request is easier to notice.
        let is_stale = self.prefetched.iter().any(|(offset, early)| {
            let now = wqe.get(*offset..).unwrap_or_default();
            now.iter().zip(early).any(|(now, early)| now != early)
        });
        let work = (!is_stale && wqe.len() == length)
            .then(|| self.decoder.decode(wqe, counter))
            .flatten();
        self.taken = self.taken.wrapping_add(1);
        self.prefetch(buffer);
        Some(work.unwrap_or_else(|| SendWork::invalid(counter.into(), Status::LocalQpOperation)))
    }

    /// Keeps each later chunk of the next WQE that claims, by its lack of a stamp, to be final.
    fn prefetch(&mut self, buffer: &Pinned) {
        self.prefetched.clear();
        if !self.prefetches {
            return;
        }
        let (slot, stride) = (self.slot(), self.shape.stride);
        for offset in (CHUNK..stride).step_by(CHUNK) {
            let first_word: u32 = buffer.get(slot + offset);
            // rdma-core leaves a new ring of the longest stride zeroed, and works on real cards.
            let was_never_stamped = first_word == 0 && stride > MAX_WQE_BYTES;
            if first_word != STAMP && !was_never_stamped {
                self.prefetched.push((offset, buffer.get(slot + offset)));
            }
        }
    }
}
