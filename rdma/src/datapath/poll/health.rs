//! Noticing an unplugged device, which writes no CQE to say so, in a program that only polls.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::device::Context;

/// How often an idle poller reads the device's events, which takes a system call.
const INTERVAL: Duration = Duration::from_millis(100);
/// How many empty polls in quick succession share one look at the clock.
const POLLS_PER_LOOK: u32 = 64;

pub(super) struct HealthCheck {
    /// Empty polls until the next look at the clock.
    countdown: u32,
    last_look: Instant,
    last_check: Instant,
    context: Arc<Context>,
}

impl HealthCheck {
    pub fn new(context: Arc<Context>) -> Self {
        let now = Instant::now();
        Self {
            countdown: 1,
            last_look: now,
            last_check: now,
            context,
        }
    }

    /// True if [`run_if_due`](Self::run_if_due) must follow.
    #[inline(always)]
    pub fn count_empty_poll(&mut self) -> bool {
        self.countdown -= 1;
        self.countdown == 0
    }

    #[inline(always)]
    pub fn run_if_due(&mut self) {
        if self.countdown == 0 {
            self.run();
        }
    }

    #[inline(never)]
    fn run(&mut self) {
        let now = Instant::now();
        // A program that sleeps between polls gets a look at each.
        let is_slow = now >= std::mem::replace(&mut self.last_look, now) + INTERVAL;
        self.countdown = if is_slow { 1 } else { POLLS_PER_LOOK };
        if now >= self.last_check + INTERVAL {
            self.last_check = now;
            self.context.collect_events();
        }
    }
}
