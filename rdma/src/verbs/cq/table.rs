//! From the number in a CQE to its queue pair, in the same few instructions however many there are.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use rdma_providers::completion::Side;
use rustc_hash::FxHashMap;

use crate::datapath::pair::Pair;

/// No queue has this number, which is above 2^24.
const NOBODY: u32 = u32::MAX;
const SMALLEST_CACHE: usize = 16;

/// A map, behind a direct-mapped cache. Devices number their queues densely, so few collide.
pub(super) struct Table {
    cache: Box<[Line]>,
    mask: u32,
    members: FxHashMap<u32, Member>,
}

// SAFETY: the cache only points to what `members` holds, which is `Send` and `Sync`.
unsafe impl Send for Table {}
// SAFETY: as above.
unsafe impl Sync for Table {}

struct Member {
    pair: Arc<Pair>,
    /// Which of its sides complete here.
    sides: [bool; 2],
}

#[derive(Clone, Copy)]
struct Line {
    /// For each side, the queue's number if it completes here.
    queues: [u32; 2],
    pair: NonNull<Pair>,
}

const EMPTY: Line = Line {
    queues: [NOBODY; 2],
    pair: NonNull::dangling(),
};

/// A table's cache, in a form that a loop can keep in registers.
#[derive(Clone, Copy)]
pub(super) struct Cache {
    lines: *const Line,
    mask: u32,
}

impl Cache {
    /// # Safety
    /// Its table is alive, and has not changed since.
    #[inline(always)]
    pub unsafe fn get(self, queue: u32, side: Side) -> Option<NonNull<Pair>> {
        // SAFETY: the mask is one less than the number of lines.
        let line = unsafe { &*self.lines.add((queue & self.mask) as usize) };
        // Providers report at most 24 bits, or a number that the kernel gave, so never `NOBODY`.
        (line.queues[side as usize] == queue).then_some(line.pair)
    }
}

impl Member {
    fn line(&self) -> Line {
        let queues = self
            .sides
            .map(|here| if here { self.pair.queue } else { NOBODY });
        Line {
            queues,
            pair: NonNull::from(&*self.pair),
        }
    }
}

impl Table {
    pub fn new() -> Self {
        let cache = vec![EMPTY; SMALLEST_CACHE].into();
        Self {
            cache,
            mask: SMALLEST_CACHE as u32 - 1,
            members: FxHashMap::default(),
        }
    }

    #[inline(always)]
    pub fn cache(&self) -> Cache {
        Cache {
            lines: self.cache.as_ptr(),
            mask: self.mask,
        }
    }

    /// The pointer is valid until the pair is removed.
    #[inline(always)]
    pub fn cached(&self, queue: u32, side: Side) -> Option<NonNull<Pair>> {
        // SAFETY: the table is borrowed.
        unsafe { self.cache().get(queue, side) }
    }

    /// As [`cached`](Self::cached), but never misses a member.
    #[inline]
    pub fn find(&mut self, queue: u32, side: Side) -> Option<NonNull<Pair>> {
        if queue == NOBODY {
            return None;
        }
        self.cached(queue, side).or_else(|| {
            self.cache[(queue & self.mask) as usize] = self.members.get(&queue)?.line();
            self.cached(queue, side)
        })
    }

    pub fn insert(&mut self, pair: Arc<Pair>, side: Side) {
        let queue = pair.queue;
        let member = self.members.entry(queue).or_insert_with(|| Member {
            pair: pair.clone(),
            sides: [false; 2],
        });
        // The notice of a number's last owner comes first, so nothing is displaced.
        assert!(
            Arc::ptr_eq(&member.pair, &pair),
            "the kernel gave two queue pairs one number"
        );
        member.sides[side as usize] = true;
        self.cache[(queue & self.mask) as usize] = member.line();
        if self.members.len() > self.cache.len() {
            self.cache = vec![EMPTY; self.cache.len() * 2].into();
            self.mask = self.cache.len() as u32 - 1;
            for (queue, member) in &self.members {
                self.cache[(queue & self.mask) as usize] = member.line();
            }
        }
    }

    pub fn remove(&mut self, queue: u32, side: Side) {
        self.cache[(queue & self.mask) as usize] = EMPTY;
        if let Some(member) = self.members.get_mut(&queue) {
            member.sides[side as usize] = false;
            if member.sides == [false; 2] {
                self.members.remove(&queue);
            }
        }
    }

    pub fn queues(&self) -> impl Iterator<Item = (&Arc<Pair>, Side)> {
        self.members.values().flat_map(|member| {
            let sides = [Side::Send, Side::Receive].into_iter();
            sides
                .filter(|&side| member.sides[side as usize])
                .map(|side| (&member.pair, side))
        })
    }
}
