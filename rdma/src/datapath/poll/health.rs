//! Noticing an unplugged device, which writes no CQE to say so, in a program that only polls.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::device::Context;

/// How often an idle poller reads the device's events, which takes a system call.
const INTERVAL: Duration = Duration::from_millis(500);
/// The most empty polls that share one look at the clock.
const MOST_POLLS: u32 = 128;

pub(super) struct HealthCheck {
    /// Empty polls until the next look at the clock.
    countdown: u32,
    /// What the countdown started from.
    polls: u32,
    last_look: Instant,
    last_check: Instant,
    context: Arc<Context>,
}

impl HealthCheck {
    pub fn new(context: Arc<Context>) -> Self {
        let now = Instant::now();
        Self {
            countdown: 1,
            polls: 1,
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
        // A program that sleeps between its polls must look after fewer of them.
        let taken = now - std::mem::replace(&mut self.last_look, now);
        let polls = INTERVAL.div_duration_f32(taken) * self.polls as f32;
        self.polls = (polls as u32).clamp(1, MOST_POLLS.min(2 * self.polls));
        self.countdown = self.polls;
        if now >= self.last_check + INTERVAL {
            self.last_check = now;
            self.context.collect_events();
        }
    }
}
