//! Finding what has changed in the memory that the device has pinned.
#![allow(unsafe_code)]

use std::ops::Range;
use std::{ptr, slice};

use rdma_sys::Pages;

/// The unit in which changes are recorded. No WQE or CQE starts in the middle of one and leaves it.
pub const LINE: usize = 64;

/// Pinned memory, by what it is for. Queues are numbered in the order of their creation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Region {
    /// What requests read and write.
    Data,
    CqRing(usize),
    CqRecord(usize),
    QpRings(usize),
    QpRecord(usize),
    /// hns only.
    QpSendRecord(usize),
    SrqRing,
    SrqRecord,
    /// hns only.
    SrqIndices,
}

/// The new contents of a line.
#[derive(Clone)]
pub struct Line {
    pub region: Region,
    pub offset: usize,
    pub bytes: Vec<u8>,
}

/// Each region's address, and its contents when it was last looked at.
#[derive(Default)]
pub(super) struct Watched(Vec<(Region, usize, Vec<u8>)>);

impl Watched {
    /// The range stays mapped until the session's last action is over.
    pub fn add(&mut self, region: Region, range: Range<usize>) {
        self.0.push((region, range.start, vec![0; range.len()]));
    }

    pub fn changes(&mut self) -> Vec<Line> {
        const STRETCH: usize = 16 * LINE;
        let mut lines = Vec::new();
        for &mut (region, address, ref mut known) in &mut self.0 {
            let start = ptr::with_exposed_provenance::<u8>(address);
            // SAFETY: the range is mapped, and only this thread runs the driver and the device.
            let now = unsafe { slice::from_raw_parts(start, known.len()) };
            let stretches = now
                .chunks(STRETCH)
                .zip(known.chunks_mut(STRETCH))
                .enumerate();
            for (index, (now, known)) in stretches.filter(|(_, (now, known))| now != known) {
                let pairs = now.chunks(LINE).zip(known.chunks(LINE)).enumerate();
                let changed = pairs.filter(|(_, (now, known))| now != known);
                lines.extend(changed.map(|(line, (now, _))| Line {
                    region,
                    offset: index * STRETCH + line * LINE,
                    bytes: now.to_vec(),
                }));
                known.copy_from_slice(now);
            }
        }
        lines
    }

    pub fn poke(&self, region: Region, offset: usize, bytes: &[u8]) {
        let (_, address, known) = self.0.iter().find(|entry| entry.0 == region).unwrap();
        assert!(offset + bytes.len() <= known.len());
        let target = ptr::with_exposed_provenance_mut::<u8>(address + offset);
        // SAFETY: the bytes are within the range, which is mapped.
        unsafe { target.copy_from(bytes.as_ptr(), bytes.len()) };
    }
}

pub(super) fn fill(memory: &Pages, seed: u64) {
    // SAFETY: the pages are mapped, and no device has them between sessions.
    let bytes = unsafe { slice::from_raw_parts_mut(memory.as_ptr().as_ptr(), memory.len()) };
    fastrand::Rng::with_seed(seed).fill(bytes);
}
