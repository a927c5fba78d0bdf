//! The locked-memory limit.

use rdma_sys::{Errno, may_pin_any_memory, memlock_limit, page_size};
use std::sync::atomic::{AtomicUsize, Ordering};

/// What all devices that follow the process's limit have pinned.
static PROCESS_LOCKED: AtomicUsize = AtomicUsize::new(0);

/// What pinned bytes count against.
pub(crate) enum Account {
    /// `RLIMIT_MEMLOCK` as it is at each pin, unless the process has `CAP_IPC_LOCK`.
    Process,
    Device {
        limit: usize,
        locked: AtomicUsize,
    },
}

impl Account {
    pub fn with_limit(limit: usize) -> Self {
        Self::Device {
            limit,
            locked: AtomicUsize::new(0),
        }
    }

    fn locked(&self) -> &AtomicUsize {
        match self {
            Self::Process => &PROCESS_LOCKED,
            Self::Device { locked, .. } => locked,
        }
    }

    /// `None` if there is none.
    pub fn limit(&self) -> Option<u64> {
        match self {
            Self::Process => memlock_limit(),
            Self::Device { limit, .. } => (*limit != usize::MAX).then_some(*limit as u64),
        }
    }

    fn allows(&self, total: usize) -> bool {
        self.limit().is_none_or(|limit| total as u64 <= limit)
            || matches!(self, Self::Process) && may_pin_any_memory()
    }

    /// The limit, unless `bytes` surely fit, with a doorbell record and the pages at their edges.
    pub fn limit_passed_by(&self, bytes: usize) -> Option<u64> {
        let locked = self.locked().load(Ordering::Relaxed) + 3 * page_size();
        self.limit()
            .filter(|_| !self.allows(locked.saturating_add(bytes)))
    }

    /// False if the limit is 0.
    pub fn may_lock(&self) -> bool {
        self.allows(1)
    }

    pub fn charge(&self, bytes: usize) -> Result<(), Errno> {
        let add = |locked: usize| {
            locked
                .checked_add(bytes)
                .filter(|total| self.allows(*total))
        };
        let charged = (self.locked()).fetch_update(Ordering::Relaxed, Ordering::Relaxed, add);
        charged.map(drop).map_err(|_| Errno::ENOMEM)
    }

    pub fn refund(&self, bytes: usize) {
        self.locked().fetch_sub(bytes, Ordering::Relaxed);
    }
}
