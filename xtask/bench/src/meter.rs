//! Marking the regions that are timed and counted.

use std::hint::black_box;
use std::time::{Duration, Instant};

/// Adds up the measured regions of one round.
#[derive(Default)]
pub struct Meter {
    elapsed: Duration,
}

/// Callgrind counts instructions inside this function.
#[inline(never)]
fn measured(body: &mut dyn FnMut()) {
    body();
    black_box(());
}

/// Callgrind starts a new count here.
#[inline(never)]
fn end_of_case() {
    black_box("end of case");
}

impl Meter {
    pub fn run(&mut self, is_measured: bool, body: &mut dyn FnMut()) {
        if !is_measured {
            return body();
        }
        let [_, before, start] = [(); 3].map(|()| Instant::now());
        measured(black_box(body));
        self.elapsed += start.elapsed().saturating_sub(start - before);
    }
}

/// Runs and reports a case, whose every round measures `operations` operations.
pub fn report(name: &str, rounds: usize, operations: usize, mut round: impl FnMut(&mut Meter)) {
    let time = |_| {
        let mut meter = Meter::default();
        round(&mut meter);
        meter.elapsed
    };
    let mut times: Vec<_> = (0..rounds).map(time).collect();
    end_of_case();
    times.sort();
    let each = times[rounds / 2].as_nanos() as f64 / operations as f64;
    println!("{name} {} {each}", rounds * operations);
}
