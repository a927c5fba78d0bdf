//! Tasks that wait for a pool's buffer.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Notify;

#[derive(Default)]
pub(super) struct Waiters {
    /// Spares a pool that nobody waits on the cost of notifying. The pool's lock orders it.
    count: AtomicUsize,
    returned: Notify,
}

impl Waiters {
    /// Call after a buffer has returned.
    #[inline]
    pub fn wake_one(&self) {
        if self.count.load(Ordering::Relaxed) > 0 {
            self.returned.notify_one();
        }
    }

    pub async fn wait_for<T>(&self, take: impl Fn() -> Option<T>) -> T {
        self.count.fetch_add(1, Ordering::Relaxed);
        scopeguard::defer! { self.count.fetch_sub(1, Ordering::Relaxed); }
        loop {
            let mut returned = pin!(self.returned.notified());
            returned.as_mut().enable();
            if let Some(taken) = take() {
                return taken;
            }
            returned.await;
        }
    }
}
