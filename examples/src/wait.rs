//! Waiting for the peer, but not for ever.

use anyhow::Result;
use rdma::{Completion, CompletionQueue};
use std::{
    hint, thread,
    time::{Duration, Instant},
};

use crate::tcp::silence;

/// Enough for a round trip between real cards.
const SPINS_BEFORE_YIELDING: u32 = 1000;

/// Takes the next completion, by sleeping on the queue's events or by polling.
#[inline]
pub fn completion(cq: &mut CompletionQueue, sleep: bool, timeout: Duration) -> Result<Completion> {
    if sleep {
        cq.wait(timeout)?.ok_or_else(|| silence(timeout))
    } else {
        spin(timeout, || cq.poll_one())
    }
}

/// Repeats `attempt` until it gives something.
#[inline]
pub fn spin<T>(timeout: Duration, mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
    for _ in 0..SPINS_BEFORE_YIELDING {
        if let Some(found) = attempt() {
            return Ok(found);
        }
        hint::spin_loop();
    }
    let start = Instant::now();
    loop {
        // A software device needs a core too.
        thread::yield_now();
        let is_late = start.elapsed() > timeout;
        match attempt() {
            Some(found) => return Ok(found),
            None if is_late => return Err(silence(timeout)),
            None => {}
        }
    }
}
