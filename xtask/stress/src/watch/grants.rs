//! The registered memory that a program has lent to its devices. The rest is in its own hands.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use rdma::sim::Node;

use super::sanitizer;

/// The library's own memory takes the header of each datagram, IPv4 or IPv6, in one write.
const HEADER_SIZES: [usize; 2] = [20, 40];

#[derive(Default)]
pub struct Grants(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// Each one's end, and whether it may be written.
    ranges: BTreeMap<Grant, (usize, bool)>,
    longest: usize,
    issued: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant {
    start: usize,
    number: u64,
}

impl Grants {
    /// Comes before the call that lends the memory.
    pub fn lend(&self, start: usize, length: usize, writable: bool) -> Grant {
        let mut table = self.0.lock().unwrap();
        table.issued += 1;
        table.longest = table.longest.max(length);
        let number = table.issued;
        let grant = Grant { start, number };
        table.ranges.insert(grant, (start + length, writable));
        grant
    }

    /// Comes after the call that gives it back.
    pub fn end(&self, grant: Grant) {
        self.0.lock().unwrap().ranges.remove(&grant);
    }

    /// Fails the run when `node` touches memory that is freed, or registered memory that is not lent.
    pub fn enforce_on(self: &Arc<Self>, node: &Node) {
        let grants = self.clone();
        node.observe(move |range, write, is_region| {
            sanitizer::assert_allocated(&range);
            let is_prefix = write && HEADER_SIZES.contains(&range.len());
            assert!(
                !is_region || is_prefix || grants.allow(&range, write),
                "the NIC was led to {} {range:x?}, which is in the user's hands",
                if write { "write" } else { "read" },
            );
        });
    }

    fn allow(&self, access: &Range<usize>, write: bool) -> bool {
        let table = self.0.lock().unwrap();
        let (start, number) = (access.start, u64::MAX);
        let before = table.ranges.range(..=Grant { start, number }).rev();
        before
            .take_while(|(grant, _)| start - grant.start <= table.longest)
            .any(|(_, &(end, writable))| access.end <= end && (writable || !write))
    }
}
