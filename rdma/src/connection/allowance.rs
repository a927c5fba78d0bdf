//! A limit on the memory that connections register beyond their reserves.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

/// The default where locked memory has no limit.
const UNLIMITED_DEFAULT: usize = 256 << 20;
/// After the kernel refuses a registration, this many are not even tried.
const BACKOFF: u32 = 256;

/// Engines can share one.
#[derive(Debug, Default)]
pub(crate) struct Allowance {
    limit: usize,
    used: AtomicUsize,
    /// How many [`Share`]s want some.
    users: AtomicUsize,
    backoff: AtomicU32,
}

impl Allowance {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            ..Self::default()
        })
    }

    /// A quarter of the locked-memory limit, which leaves the rest for reserves and the program.
    pub fn default_limit(locked: Option<u64>) -> usize {
        locked.map_or(UNLIMITED_DEFAULT, |limit| {
            (limit / 4).min(UNLIMITED_DEFAULT as u64) as usize
        })
    }
}

/// One user's part of an [`Allowance`]. Dropping it gives that back.
pub(super) struct Share {
    allowance: Arc<Allowance>,
    bytes: usize,
    is_counted: bool,
}

impl Share {
    pub fn of(allowance: &Arc<Allowance>) -> Self {
        Self {
            allowance: allowance.clone(),
            bytes: 0,
            is_counted: false,
        }
    }

    /// Takes `bytes` more, if the allowance has them and that is no more than an equal part.
    pub fn grow(&mut self, bytes: usize) -> bool {
        let all = &self.allowance;
        if !std::mem::replace(&mut self.is_counted, true) {
            all.users.fetch_add(1, Relaxed);
        }
        let is_backing_off = all
            .backoff
            .fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1));
        let add = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= all.limit);
        let is_granted = is_backing_off.is_err()
            && self.bytes + bytes <= self.equal_part().max(bytes)
            && all.used.fetch_update(Relaxed, Relaxed, add).is_ok();
        self.bytes += if is_granted { bytes } else { 0 };
        is_granted
    }

    /// Gives back up to `bytes`.
    pub fn shrink(&mut self, bytes: usize) {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        self.allowance.used.fetch_sub(bytes, Relaxed);
    }

    /// Undoes a `grow` whose registration the kernel refused.
    pub fn back_off(&mut self, bytes: usize) {
        self.shrink(bytes);
        self.allowance.backoff.store(BACKOFF, Relaxed);
    }

    /// Stops counting it among those that want memory.
    pub fn rest(&mut self) {
        if std::mem::take(&mut self.is_counted) {
            self.allowance.users.fetch_sub(1, Relaxed);
        }
    }

    /// Whether others have come to want what it holds.
    pub fn is_too_large(&self) -> bool {
        self.bytes > self.equal_part()
    }

    fn equal_part(&self) -> usize {
        self.allowance.limit / self.allowance.users.load(Relaxed).max(1)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.shrink(self.bytes);
        self.rest();
    }
}
