//! What everything made on one open device shares.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};
use std::time::{Duration, Instant};

use rdma_providers::{Driver, Error as ProviderError};
use rdma_sys::Waker;
use rustc_hash::FxHashMap;

use super::events::Backlog;
use super::observer::{CompletionQueueEvents, QueuePairEvents};
use super::{DeviceAttributes, DeviceInfo, Observer};
use crate::types::error::{Error, Result};
use crate::types::last_failure;
use crate::types::util::lock;

pub(crate) struct Context {
    pub driver: Box<dyn Driver>,
    pub info: DeviceInfo,
    pub attributes: DeviceAttributes,
    pub(super) backlog: Backlog,
    pub queue_pairs: Registry<dyn QueuePairEvents>,
    pub completion_queues: Registry<dyn CompletionQueueEvents>,
    pub observers: Registry<dyn Observer>,
    /// Where it is, if it is on a fabric.
    #[cfg(feature = "sim")]
    pub node: std::sync::OnceLock<rdma_sim::Node>,
    is_gone: AtomicBool,
    /// When a wait for a late event last began, and how long it could last.
    last_wait: Mutex<Option<(Instant, Duration)>>,
    /// The kernel has destroyed all its objects.
    is_removed: AtomicBool,
    /// Read-held from a queue pair's destroy until its completion queues have their notices.
    teardowns: RwLock<()>,
}

/// The resources that events can name, by id.
pub(crate) struct Registry<T: ?Sized>(Mutex<FxHashMap<u64, Weak<T>>>);

impl<T: ?Sized> Registry<T> {
    pub fn insert(&self, id: u64, resource: &Arc<T>) {
        lock(&self.0).insert(id, Arc::downgrade(resource));
    }

    pub fn remove(&self, id: u64) {
        lock(&self.0).remove(&id);
    }

    pub fn get(&self, id: u64) -> Option<Arc<T>> {
        lock(&self.0).get(&id)?.upgrade()
    }

    pub(super) fn all(&self) -> Vec<Arc<T>> {
        lock(&self.0).values().filter_map(Weak::upgrade).collect()
    }
}

impl Context {
    pub(super) fn new(driver: Box<dyn Driver>, info: DeviceInfo) -> Result<Self> {
        let operation = super::open::OPEN;
        let queried = driver
            .query_device()
            .map_err(|errno| Error::kernel(operation, errno))?;
        let waker = Waker::new(driver.events()).map_err(|errno| Error::system(operation, errno))?;
        Ok(Self {
            attributes: DeviceAttributes::new(&queried, driver.completion_vectors(), driver.srd()),
            backlog: Backlog::new(waker),
            queue_pairs: Registry(Mutex::default()),
            completion_queues: Registry(Mutex::default()),
            observers: Registry(Mutex::default()),
            #[cfg(feature = "sim")]
            node: Default::default(),
            is_gone: AtomicBool::new(false),
            last_wait: Mutex::default(),
            is_removed: AtomicBool::new(false),
            teardowns: RwLock::new(()),
            driver,
            info,
        })
    }

    /// Whether to wait so long for an event that may never come. Many queue pairs can fail with
    /// none, so such waits take turns with twenty times as long a pause.
    pub fn may_await_event(&self, patience: Duration) -> bool {
        const PAUSE_FACTOR: u32 = 20;
        let mut last = lock(&self.last_wait);
        let is_pausing = last.is_some_and(|(start, allowed)| {
            patience <= allowed && start.elapsed() < patience * PAUSE_FACTOR
        });
        // rxe sends its events first.
        let may_wait = !is_pausing && self.info.driver() != "rxe";
        if may_wait {
            *last = Some((Instant::now(), patience));
        }
        may_wait
    }

    pub fn locked_memory_limit(&self) -> Option<u64> {
        self.driver.locked_memory_limit()
    }

    pub fn explain(&self, operation: &'static str, error: ProviderError) -> Error {
        let passed = match error {
            ProviderError::Pinning { bytes, .. } => self.driver.limit_passed_by(bytes),
            _ => None,
        };
        last_failure::recorded(Error::provider(operation, error, passed))
    }

    /// Refuses a resource that was made on another device, or on another opening of this one.
    pub fn check_owns(&self, operation: &'static str, what: &str, other: &Self) -> Result<()> {
        if std::ptr::eq(self, other) {
            return Ok(());
        }
        let reason = format!(
            "the {what} comes from another `Device::open` (make them all from clones of one `Device`)"
        );
        Err(Error::invalid(operation, reason))
    }

    /// Whether there has been a fatal event. The device may still be using memory.
    pub fn is_gone(&self) -> bool {
        self.is_gone.load(Ordering::SeqCst)
    }

    /// Whether the kernel has confirmed that the device has let go of everything.
    pub fn is_removed(&self) -> bool {
        self.is_removed.load(Ordering::SeqCst)
    }

    pub fn check_present(&self, operation: &'static str) -> Result<()> {
        if self.is_gone() {
            Err(Error::DeviceGone { operation })
        } else {
            Ok(())
        }
    }

    /// Runs a destroy and its notices as one step, as far as [`await_teardowns`](Self::await_teardowns) can tell.
    pub fn tear_down<T>(&self, destroy: impl FnOnce() -> T) -> T {
        let _running = self
            .teardowns
            .read()
            .unwrap_or_else(PoisonError::into_inner);
        destroy()
    }

    /// A new queue pair may have a destroyed one's number, whose notice must come first.
    pub fn await_teardowns(&self) {
        drop(self.teardowns.write());
    }

    /// After a fatal event: cancels every request, once the device is sure to have let go.
    ///
    /// Drivers also send that event for a device that is still there, so each queue pair is
    /// stopped, and none may start again.
    pub fn give_up(&self) {
        self.is_gone.store(true, Ordering::SeqCst);
        let running = self
            .queue_pairs
            .all()
            .iter()
            .filter(|pair| !pair.stop())
            .count();
        if running > 0 && self.driver.wait_until_gone() {
            self.is_removed.store(true, Ordering::SeqCst);
        }
        if running == 0 || self.is_removed() {
            for queue in self.completion_queues.all() {
                queue.device_gone();
            }
        }
    }
}
