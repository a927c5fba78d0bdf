//! Devices, what joins them, and the thread that runs them.
//!
//! A named device is a network of one, joined to others by a UDP socket. A fabric is a network of
//! many, joined by a switch. Either way one lock guards it all, and one thread runs it.

mod streams;
mod switch;
mod udp;
mod worker;
mod world;

pub use streams::Tap;
pub use switch::Faults;
pub(crate) use switch::Switch;
pub(crate) use udp::Socket;
pub(crate) use world::{Medium, World};

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use worker::{Alarm, Worker};

/// What the worker shares with those who send commands.
struct Shared {
    state: Mutex<State>,
    /// How many threads want the lock. It is not fair, so a busy worker stands back for them.
    waiting: AtomicUsize,
}

struct State {
    world: World,
    alarm: Alarm,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct Network {
    shared: Arc<Shared>,
    worker: Mutex<Option<Worker>>,
    process: u32,
}

impl Network {
    pub fn new(medium: Medium) -> Arc<Self> {
        let state = State {
            world: World::new(medium),
            alarm: Alarm::default(),
        };
        Arc::new(Self {
            shared: Arc::new(Shared {
                state: Mutex::new(state),
                waiting: AtomicUsize::new(0),
            }),
            worker: Mutex::new(None),
            process: std::process::id(),
        })
    }

    /// True in a forked child, where there is no worker and the lock may be held for ever.
    pub fn is_inherited(&self) -> bool {
        std::process::id() != self.process
    }

    /// Acts between two rounds, and has the worker take notice.
    pub fn with<T>(&self, act: impl FnOnce(&mut World) -> T) -> T {
        self.shared.waiting.fetch_add(1, Ordering::Relaxed);
        let mut state = lock(&self.shared.state);
        self.shared.waiting.fetch_sub(1, Ordering::Relaxed);
        let result = act(&mut state.world);
        state.alarm.ring();
        result
    }

    /// Starts the worker, unless it is running.
    pub fn start(&self) -> io::Result<()> {
        let mut worker = lock(&self.worker);
        if worker.is_none() {
            *worker = Some(Worker::start(&self.shared)?);
        }
        Ok(())
    }

    /// Ends the worker's thread, and waits for that.
    pub fn stop(&self) {
        let mut worker = lock(&self.worker);
        if let Some(worker) = worker.take() {
            worker.stop();
        }
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        if self.is_inherited() {
            // The fork may have caught the state in the middle of a change.
            std::mem::forget(Arc::clone(&self.shared));
            std::mem::forget(std::mem::take(&mut self.worker));
        } else {
            self.stop();
        }
    }
}
