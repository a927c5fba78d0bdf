//! The ids of requests that complete in any order.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

/// The id that goes with each of a queue's slots. It starts as 0, 1, 2 and so on.
///
/// Request `n` since the queue's creation takes slot `n % depth`, resets or not, and that slot's id.
/// The caller may exchange the ids of outstanding requests' slots, along with the requests.
pub type RequestIds = Arc<[AtomicU16]>;

/// A ring's place in its [`RequestIds`].
pub struct IdCursor {
    ids: RequestIds,
    /// Below their number.
    next: usize,
}

impl IdCursor {
    /// `depth` is from 1 to 2^15.
    pub fn new(depth: u32) -> Self {
        assert!((1..=1 << 15).contains(&depth));
        let ids = (0..depth as u16).map(AtomicU16::new).collect();
        Self { ids, next: 0 }
    }

    pub fn shared(&self) -> RequestIds {
        self.ids.clone()
    }

    /// The next request's id. The caller has seen that its slot is vacant, which orders this load.
    #[inline(always)]
    pub fn peek(&self) -> u16 {
        // SAFETY: `next` is below the length.
        unsafe { self.ids.get_unchecked(self.next) }.load(Relaxed)
    }

    #[inline(always)]
    pub fn take(&mut self) -> u16 {
        let id = self.peek();
        self.next = if self.next + 1 == self.ids.len() {
            0
        } else {
            self.next + 1
        };
        id
    }
}
