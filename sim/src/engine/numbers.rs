//! Handing out object numbers.

use rdma_sys::Errno;
use std::collections::BinaryHeap;
use std::ops::Range;

/// The numbers of one kind of object. Freed ones are used before fresh ones.
pub(crate) struct Numbers {
    range: Range<u32>,
    next: u32,
    /// How many more may be taken from `next` on.
    fresh: u32,
    /// Each with its rank; the highest goes first.
    freed: BinaryHeap<(u64, u32)>,
    /// How many have been freed, if that is the rank. Otherwise the lowest number goes first.
    frees: Option<u64>,
}

impl Numbers {
    /// At most `limit` numbers at once, counting from `first` and round the end of `range`. The
    /// last one freed is the next one used, which is the order most likely to expose a driver that
    /// confuses an object with its predecessor.
    pub fn within(range: Range<u32>, first: u32, limit: u32) -> Self {
        Self {
            fresh: limit.min(range.end - range.start),
            range,
            next: first,
            freed: BinaryHeap::new(),
            frees: Some(0),
        }
    }

    /// The lowest free number first, as the kernel hands them out.
    pub fn below(limit: u32) -> Self {
        Self {
            frees: None,
            ..Self::within(0..limit, 0, limit)
        }
    }

    pub fn take(&mut self) -> Result<u32, Errno> {
        if let Some((_, number)) = self.freed.pop() {
            return Ok(number);
        }
        self.fresh = self.fresh.checked_sub(1).ok_or(Errno::ENOMEM)?;
        let number = self.next;
        self.next = if number + 1 == self.range.end {
            self.range.start
        } else {
            number + 1
        };
        Ok(number)
    }

    pub fn free(&mut self, number: u32) {
        self.frees = self.frees.map(|frees| frees + 1);
        self.freed
            .push((self.frees.unwrap_or((!number).into()), number));
    }
}
