//! A reserve in a pool: buffers that are lent out, and must come back to their lender.

use std::sync::Arc;
use std::task::Waker;

use super::Buffer;
use super::header::Home;

/// Keeps the buffers that it has marked when they are dropped, so that no other user of their pool
/// gets them. Dropping it unmarks them all, and frees those that it has kept.
pub(crate) struct Claim {
    home: Arc<Home>,
    id: u32,
}

impl Claim {
    pub(super) fn new(home: Arc<Home>) -> Self {
        let id = home.free.open_claim();
        Self { home, id }
    }

    /// Keeps `buffer` when it is next dropped, in place of any claim that marked it earlier.
    /// False, with no effect, if it is not from this pool.
    pub fn mark(&self, buffer: &Buffer) -> bool {
        let is_ours = Arc::ptr_eq(buffer.home(), &self.home);
        if is_ours {
            self.home.free.mark(self.id, buffer.header());
        }
        is_ours
    }

    /// A marked buffer that has returned, with length 0.
    pub fn take(&self) -> Option<Buffer> {
        let header = self.home.free.take_kept(self.id)?;
        Some(Buffer::pooled(header, &self.home))
    }

    /// Sets what is woken, with no lock held, each time that a buffer is kept.
    pub fn set_waker(&self, waker: &Waker) {
        self.home.free.set_waker(self.id, waker);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.home.free.close_claim(self.id);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::task::Wake;

    use super::*;
    use crate::{Pool, sim};

    fn pool(count: usize) -> Pool {
        let device = sim::Fabric::new(0).add("sim:mlx5").unwrap().open().unwrap();
        device.protection_domain().unwrap().pool(count, 8).unwrap()
    }

    /// Counts its wakes, and would deadlock if the pool were locked.
    struct Counter(Pool, AtomicUsize);

    impl Wake for Counter {
        fn wake(self: Arc<Self>) {
            self.0.available();
            self.1.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn counter(pool: &Pool) -> (Waker, impl Fn() -> usize + use<>) {
        let counter = Arc::new(Counter(pool.clone(), AtomicUsize::new(0)));
        let waker = counter.clone().into();
        (waker, move || counter.1.load(Ordering::Relaxed))
    }

    #[test]
    fn a_marked_buffer_returns_to_its_claim_once() {
        let (pool, other_pool) = (pool(1), pool(1));
        let (claim, (waker, wakes)) = (pool.claim(), counter(&pool));
        claim.set_waker(&waker);
        assert!(!claim.mark(&other_pool.take().unwrap()));
        assert_eq!(other_pool.available(), 1);

        let mut buffer = pool.take().unwrap();
        buffer.extend_from_slice(b"old").unwrap();
        assert!(claim.mark(&buffer) && claim.take().is_none());
        drop(buffer);
        assert_eq!((pool.available(), wakes()), (0, 1));
        assert!(claim.take().unwrap().is_empty());
        assert_eq!((pool.available(), wakes()), (1, 1));
    }

    #[test]
    fn a_buffer_is_kept_once_for_the_claim_that_marked_it_last() {
        let pool = pool(3);
        let (first, second) = (pool.claim(), pool.claim());
        let buffers = [(); 3].map(|()| pool.take().unwrap());
        assert!(buffers.iter().all(|buffer| first.mark(buffer)));
        first.mark(&buffers[0]);
        second.mark(&buffers[1]);
        drop(buffers);
        assert_eq!(pool.available(), 0);
        let kept = [first.take(), first.take(), second.take(), second.take()];
        assert_eq!(kept.map(|kept| kept.is_some()), [true, true, true, false]);
    }

    #[test]
    fn a_dropped_claim_frees_its_buffers_and_leaves_no_mark_for_the_next() {
        let pool = pool(2);
        let (claim, (waker, wakes)) = (pool.claim(), counter(&pool));
        let (kept, lent) = (pool.take().unwrap(), pool.take().unwrap());
        claim.mark(&kept);
        claim.mark(&lent);
        assert!(pool.take_or_wake(&waker).is_none() && pool.take_or_wake(&waker).is_none());
        drop(kept);
        assert_eq!(wakes(), 0);
        drop(claim);
        assert_eq!((pool.available(), wakes()), (1, 1));

        let next = pool.claim();
        let own = pool.take_or_wake(&waker).unwrap();
        next.mark(&own);
        drop(lent);
        assert!(next.take().is_none());
        assert_eq!((pool.available(), wakes()), (1, 1));
    }
}
