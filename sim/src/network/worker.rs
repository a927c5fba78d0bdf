//! The thread that runs a network.
//!
//! Doorbells are plain memory, so nothing wakes the thread when work is posted. It polls instead,
//! and sleeps for a fraction of the time that it has been idle. Just after work it only yields,
//! which is quicker, unless that has lately handed its core to a thread that did not give it back.

use super::{Shared, lock};
use crate::system;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const SHORTEST_SLEEP: Duration = Duration::from_micros(20);
const LONGEST_SLEEP: Duration = Duration::from_millis(16);
/// A sleep lasts the idle time divided by this, which so bounds the delay that it adds.
const BACK_OFF: u32 = 8;
/// For this long after work, the thread yields instead of sleeping.
const EAGER_TIME: Duration = Duration::from_micros(200);
/// A yield that takes longer than this shows that the core is crowded.
const SLOW_YIELD: Duration = Duration::from_micros(500);
/// For this long after that, the thread does not yield: waking from a sleep gets it a core sooner.
const CROWDED_TIME: Duration = Duration::from_millis(200);
/// A sleep shorter than this is not worth interrupting.
const WORTH_WAKING: Duration = Duration::from_micros(200);
/// The most that a round moves the clock on, apart from its sleep. Time for which the thread was
/// kept from running thus causes no timeouts.
const LONGEST_ROUND: Duration = Duration::from_micros(500);

struct Signal {
    counter: File,
    stop: AtomicBool,
}

impl Signal {
    fn wake(&self) {
        // It fails only if the counter is full, and then the worker wakes anyway.
        let _ = (&self.counter).write(&1_u64.to_ne_bytes());
    }
}

/// How a command gets the worker's attention.
#[derive(Default)]
pub(super) struct Alarm {
    rung: bool,
    /// Set while the worker is in a long sleep.
    sleeper: Option<Arc<Signal>>,
}

impl Alarm {
    pub fn ring(&mut self) {
        self.rung = true;
        if let Some(signal) = self.sleeper.take() {
            signal.wake();
        }
    }
}

pub(super) struct Worker {
    thread: JoinHandle<()>,
    signal: Arc<Signal>,
}

impl Worker {
    pub fn start(shared: &Arc<Shared>) -> io::Result<Self> {
        let signal = Arc::new(Signal {
            counter: system::event_counter()?,
            stop: AtomicBool::new(false),
        });
        let (shared, own_signal) = (Arc::clone(shared), Arc::clone(&signal));
        let thread = thread::Builder::new()
            .name("rdma-sim".into())
            .spawn(move || {
                if catch_unwind(AssertUnwindSafe(|| run(&shared, &own_signal))).is_err() {
                    // Users see a dead device, instead of waiting for ever.
                    lock(&shared.state)
                        .world
                        .devices
                        .iter_mut()
                        .for_each(|nic| nic.unplug());
                }
            })?;
        Ok(Self { thread, signal })
    }

    pub fn stop(self) {
        self.signal.stop.store(true, Ordering::Relaxed);
        self.signal.wake();
        if self.thread.thread().id() != thread::current().id() {
            // A panic has been reported already, on the thread itself.
            let _ = self.thread.join();
        }
    }
}

fn run(shared: &Shared, signal: &Arc<Signal>) {
    system::prefer_prompt_wakeups();
    let socket = lock(&shared.state).world.socket();
    let (mut last_round, mut last_work) = (Instant::now(), Instant::now());
    let (mut sleep, mut crowded_until) = (Duration::ZERO, last_round);
    while !signal.stop.load(Ordering::Relaxed) {
        let mut state = lock(&shared.state);
        let now = Instant::now();
        state.world.now += (now - last_round).min(sleep + LONGEST_ROUND);
        last_round = now;
        let busy = state.world.round();
        if std::mem::take(&mut state.alarm.rung) || busy {
            last_work = now;
        }
        let (idle, wanted) = (now - last_work, shared.waiting.load(Ordering::Relaxed) > 0);
        let eager = idle < EAGER_TIME && now >= crowded_until;
        sleep = match (busy || eager) && !wanted {
            true => Duration::ZERO,
            false => (idle / BACK_OFF).clamp(SHORTEST_SLEEP, LONGEST_SLEEP),
        };
        if let Some(due) = state.world.next_due().filter(|_| !busy) {
            sleep = sleep.min(due.saturating_sub(state.world.now));
        }
        state.alarm.sleeper = (sleep > WORTH_WAKING).then(|| Arc::clone(signal));
        drop(state);
        if !sleep.is_zero() {
            let counter = signal.counter.as_fd();
            let socket = socket
                .as_ref()
                .filter(|_| !busy)
                .map_or(counter, |socket| socket.as_fd());
            if let Ok([true, _]) = rdma_sys::wait([counter, socket], Some(sleep)) {
                // Reading sets the counter to zero; what it held does not matter.
                let _ = (&signal.counter).read(&mut [0; 8]);
            }
        } else if eager && !busy {
            let before = Instant::now();
            thread::yield_now();
            if before.elapsed() > SLOW_YIELD {
                crowded_until = before + CROWDED_TIME;
            }
        }
    }
}
