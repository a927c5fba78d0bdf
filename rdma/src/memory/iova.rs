//! The addresses by which devices and peers name registered memory.
//!
//! Devices reuse keys: mlx5 and hns at once, and the others within 256 registrations. What keeps a
//! revoked lease dead is therefore its address, which no later lease in its domain is given.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::Mutex;

use crate::types::util::lock;

/// Fresh addresses are above every real one, and fit in a signed integer.
const FRESH: Range<u64> = 1 << 57..1 << 63;
/// More than any process can map.
pub(super) const LONGEST: u64 = 1 << 56;

/// The fresh addresses that have been handed out, or skipped.
static ISSUED: Mutex<Range<u64>> = Mutex::new(0..0);

/// An address for `length` bytes at `start` that this process has not handed out before.
pub(super) fn fresh(start: u64, length: u64) -> u64 {
    // Agreeing with `start` in the low bits lets the device use the memory's own page size, from a
    // GPU's 64 KiB to the largest huge page.
    let alignment = length.next_power_of_two().clamp(64 << 10, 1 << 30);
    let mut issued = lock(&ISSUED);
    if issued.end == 0 || FRESH.end - issued.end < alignment + length {
        // At random, so that a process that restarts does not revive its earlier leases.
        let first = FRESH.start + RandomState::new().hash_one(()) % (FRESH.end / 4);
        *issued = first..first;
    }
    let address = issued.end + start.wrapping_sub(issued.end) % alignment;
    issued.end = address + length;
    address
}

/// The addresses of a domain's ended leases, where the user chose them.
#[derive(Default)]
pub(super) struct Retired {
    /// Each range's end, by its start. No two touch.
    ranges: BTreeMap<u64, u64>,
}

impl Retired {
    /// Whether no lease that has ended can have had any of these addresses.
    pub fn allows(&self, range: &Range<u64>) -> bool {
        let issued = lock(&ISSUED).clone();
        let was_fresh = range.start < issued.end && issued.start < range.end;
        let before = self.ranges.range(..range.end).next_back();
        !was_fresh && before.is_none_or(|(_, &end)| end <= range.start)
    }

    pub fn insert(&mut self, mut range: Range<u64>) {
        while let Some((&start, &end)) = self.ranges.range(..=range.end).next_back()
            && end >= range.start
        {
            self.ranges.remove(&start);
            range = range.start.min(start)..range.end.max(end);
        }
        self.ranges.insert(range.start, range.end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fresh_addresses_rise_and_keep_the_offset_in_a_huge_page() {
        let start = 0x7f12_3460_0040;
        let mut end = FRESH.start;
        for (length, page) in [(1, 64 << 10), (2 << 20, 2 << 20), (3 << 30, 1 << 30)] {
            let address = fresh(start, length);
            assert!(end <= address && address + length <= FRESH.end);
            assert_eq!(address % page, start % page);
            end = address + length;
        }
    }

    #[test]
    fn exactly_the_retired_addresses_are_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut any_range = || {
            let start = random.usize(..990);
            start..start + random.usize(1..10)
        };
        let wide = |range: &Range<usize>| range.start as u64..range.end as u64;
        let (mut retired, mut model) = (Retired::default(), [false; 1000]);
        for _ in 0..300 {
            let (ended, asked) = (any_range(), any_range());
            retired.insert(wide(&ended));
            model[ended].fill(true);
            assert_eq!(retired.allows(&wide(&asked)), !model[asked].contains(&true));
        }
    }
}
