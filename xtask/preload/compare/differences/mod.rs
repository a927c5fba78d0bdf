//! Every intended difference between our providers and rdma-core's, a file for each family.
//!
//! A mismatch that no entry explains fails the comparison, so keep each entry's test narrow.

mod hns;
mod mlx4;
mod mlx5;

use std::cell::Cell;
use std::fmt;

use rdma_providers::driver::Transport;
use rdma_sys::DriverKind;

use crate::case::{Both, Case, Mismatch, both};
use crate::record::{Region, Store};
use crate::step::{Answer, Completion, Origin, Outcome, Step};

struct Difference {
    what: &'static str,
    why: &'static str,
    explains: fn(&Case<'_>) -> bool,
}

/// One family's list, and how often each entry was needed.
pub struct Differences {
    pub version: u32,
    list: Vec<(&'static Difference, Cell<u64>)>,
}

impl Differences {
    pub fn new(family: &DriverKind, version: u32) -> Self {
        let list = match family {
            DriverKind::Mlx5 => mlx5::LIST,
            DriverKind::Mlx4 => mlx4::LIST,
            _ => hns::LIST,
        };
        let list = list.iter().map(|entry| (entry, Cell::new(0))).collect();
        Self { version, list }
    }

    pub fn explain(&self, case: &Case<'_>) -> bool {
        let found = self.list.iter().find(|(entry, _)| (entry.explains)(case));
        found
            .inspect(|(_, count)| count.set(count.get() + 1))
            .is_some()
    }
}

impl fmt::Display for Differences {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (Difference { what, why, .. }, count) in &self.list {
            writeln!(formatter, "{:>10} × {what}: {why}.", count.get())?;
        }
        Ok(())
    }
}

/// The stores go to the same places, and where two differ, they are what the rings hold at one offset.
fn copies_of_wqes(case: &Case<'_>, stores: Both<&[Store]>) -> bool {
    let Some(&Step::Send { qp, .. }) = case.step() else {
        return false;
    };
    let rings = &case.images[&Region::QpRings(qp)];
    let is_alike = |(theirs, ours): (&Store, &Store)| {
        let mut words = rings
            .theirs
            .as_chunks()
            .0
            .iter()
            .zip(rings.ours.as_chunks().0);
        *theirs
            == Store {
                bytes: theirs.bytes,
                ..*ours
            }
            && (theirs == ours || words.any(|pair| pair == (&theirs.bytes, &ours.bytes)))
    };
    stores.theirs.len() == stores.ours.len() && stores.theirs.iter().zip(stores.ours).all(is_alike)
}

/// The byte is one of a datagram's port, which has its `high` and `low` bytes at these offsets.
fn is_random_port(case: &Case<'_>, high: usize, low: usize) -> bool {
    const FIRST_PORT: u8 = 0xc0;
    let (Some(byte), Some(Step::Send { batch, .. })) = (case.wqe_byte(), case.step()) else {
        return false;
    };
    let is_datagram = byte
        .queue_pair
        .is_some_and(|spec| spec.transport == Transport::Ud);
    let mut routes = batch
        .iter()
        .filter_map(|request| case.routes().nth(request.address));
    is_datagram
        && [high, low].contains(&byte.at)
        && byte.line.theirs[high].min(byte.line.ours[high]) >= FIRST_PORT
        && routes.any(|route| route.is_ethernet && route.global.unwrap().flow_label == 0)
}

/// The origins of a datagram's completions that differ in nothing else.
fn origins(case: &Case<'_>) -> Option<Both<Origin>> {
    let Mismatch::Answer(Both {
        theirs: Answer::Polled(Some(theirs)),
        ours: Answer::Polled(Some(ours)),
    }) = case.mismatch
    else {
        return None;
    };
    let split = |mut completion: Completion| {
        let Outcome::Received { origin, .. } = &mut completion.outcome else {
            return None;
        };
        let origin = origin.take()?;
        Some((completion, origin))
    };
    let (theirs, ours) = (split(*theirs)?, split(*ours)?);
    (theirs.0 == ours.0).then_some(both(theirs.1, ours.1))
}

/// The same, if only the service level or the packet type differs.
fn same_senders(case: &Case<'_>) -> Option<Both<Origin>> {
    let sender = |origin: Origin| (origin.queue_pair, origin.lid, origin.has_header);
    origins(case).filter(|origins| sender(origins.theirs) == sender(origins.ours))
}

fn smaller_inline_limit(case: &Case<'_>) -> bool {
    let Mismatch::Answer(Both {
        theirs: &Answer::Qp { number, inline },
        ours,
    }) = case.mismatch
    else {
        return false;
    };
    inline >= 900
        && *ours
            == Answer::Qp {
                number,
                inline: inline - 16,
            }
}
