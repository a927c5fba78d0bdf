//! Filling in a completion with what arrived, trusting no length.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::Ordering;

use rdma_providers::completion::{Scattered, Success};

use crate::datapath::ledger::Ledger;
use crate::datapath::pair::Pair;
use crate::datapath::prefixes::Prefixes;
use crate::work::completion::{Cause, Completion, DatagramInfo, Failure, Kind, PREFIX_BYTES};

/// Fills in a receive's completion, whose length is still the capacity. Returns where the payload
/// is, if it has yet to be copied.
#[inline(always)]
pub(super) fn receive(
    completion: &mut Completion,
    pair: &Pair,
    result: Result<Success, Failure>,
    prefix: Option<(&Prefixes, usize)>,
) -> Option<Scattered> {
    let success = result.map_err(|failure| completion.fail(failure)).ok()?;
    completion.immediate = success.immediate;
    if success.is_write {
        (completion.kind, completion.length) = (Kind::WriteArrived, success.length);
        completion.buffers.fill(0);
        return None;
    }
    let hidden = if prefix.is_some() {
        PREFIX_BYTES as u32
    } else {
        0
    };
    let Some(length) = success
        .length
        .checked_sub(hidden)
        .filter(|&length| length <= completion.length)
    else {
        completion.fail(Cause::LocalLength.into());
        return None;
    };
    completion.length = length;
    completion.buffers.fill(length as usize);
    if let Some((prefixes, index)) = prefix {
        let is_ethernet = pair.is_ethernet.load(Ordering::Relaxed);
        completion.datagram = Some(DatagramInfo::new(
            success.datagram,
            &prefixes.read(index),
            is_ethernet,
        ));
    }
    success.scattered.filter(|_| length > 0)
}

/// Copies a payload of the completion's length to the request's own memory.
///
/// # Safety
/// `capacity` bytes are readable at `data`, the completion's length is within its slot's and is what
/// its buffers add up to, and `request` is its ledger and number, not yet retired.
pub(super) unsafe fn scatter(
    completion: &mut Completion,
    request: Option<(&Ledger, u64)>,
    mut data: NonNull<u8>,
    capacity: u32,
) {
    if completion.length > capacity {
        return completion.fail(Cause::LocalLength.into());
    }
    match request {
        // SAFETY: the buffers' lengths add up to no more than `capacity`.
        _ if !completion.buffers.is_empty() => completion.buffers.each(|buffer| unsafe {
            buffer.copy_from_ring(data);
            data = data.add(buffer.len());
        }),
        // SAFETY: the caller vouches for the rest.
        Some((ledger, number)) if ledger.scatters => unsafe {
            ledger.scatter_to_ranges(number, data, completion.length)
        },
        _ => completion.fail(Cause::Device.into()),
    }
}
