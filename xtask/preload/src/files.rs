//! The program's open devices and mappings.
//!
//! Whatever leaves a table is dropped by the caller, outside the lock, because dropping it closes
//! and unmaps through this library again.

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use rdma_sys::{Kernel, Mapping};

pub static OPEN_DEVICES: Table<RawFd, Arc<dyn Kernel>> = Table::new();
/// By start address.
pub static MAPPINGS: Table<usize, Arc<Mapping>> = Table::new();

pub struct Table<Key, Value> {
    entries: Mutex<BTreeMap<Key, Value>>,
    /// Spares the lock in programs that open no device, such as a shell between fork and exec.
    count: AtomicUsize,
}

impl<Key: Ord, Value: Clone> Table<Key, Value> {
    const fn new() -> Self {
        Self {
            entries: Mutex::new(BTreeMap::new()),
            count: AtomicUsize::new(0),
        }
    }

    pub fn insert(&self, key: Key, value: Value) -> Option<Value> {
        self.with(|entries| entries.insert(key, value))
    }

    pub fn get(&self, key: Key) -> Option<Value> {
        self.unless_empty(|entries| entries.get(&key).cloned())
    }

    pub fn remove(&self, key: Key) -> Option<Value> {
        self.unless_empty(|entries| entries.remove(&key))
    }

    fn unless_empty(
        &self,
        action: impl FnOnce(&mut BTreeMap<Key, Value>) -> Option<Value>,
    ) -> Option<Value> {
        (self.count.load(Ordering::Relaxed) > 0).then(|| self.with(action))?
    }

    fn with<T>(&self, action: impl FnOnce(&mut BTreeMap<Key, Value>) -> T) -> T {
        let mut entries = self.entries.lock().unwrap();
        let result = action(&mut entries);
        self.count.store(entries.len(), Ordering::Relaxed);
        result
    }
}
