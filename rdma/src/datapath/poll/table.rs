//! From the number in a CQE to its queue, in the same few instructions however many there are.

use rustc_hash::FxHashMap;

use super::end::End;
use crate::ring::Masked;

const FEWEST_LINES: u32 = 16;

/// A direct-mapped table, and a map for the queues that collide in it. Devices number their queues
/// densely, so few do.
pub(super) struct Table<R> {
    lines: Masked<Option<Box<End<R>>>>,
    displaced: FxHashMap<u32, Box<End<R>>>,
    count: usize,
}

impl<R> Table<R> {
    pub fn new() -> Self {
        Self {
            lines: Masked::new(FEWEST_LINES, || None),
            displaced: FxHashMap::default(),
            count: 0,
        }
    }

    /// Misses a queue that another has displaced.
    #[inline(always)]
    pub fn cached(&mut self, queue: u32) -> Option<&mut End<R>> {
        self.lines
            .at_mut(queue)
            .as_deref_mut()
            .filter(|end| end.queue == queue)
    }

    /// Afterwards the queue is [`cached`](Self::cached).
    #[inline]
    pub fn find(&mut self, queue: u32) -> Option<&mut End<R>> {
        if self.cached(queue).is_none() {
            let end = self.displaced.remove(&queue)?;
            self.place(end);
        }
        self.cached(queue)
    }

    #[inline(never)]
    fn place(&mut self, end: Box<End<R>>) {
        if let Some(other) = self.lines.at_mut(end.queue).replace(end) {
            self.displaced.insert(other.queue, other);
        }
    }

    /// Lends out a queue that is cached. Nothing else may change the table until it is
    /// [given back](Self::give_back).
    #[inline(always)]
    pub fn lend(&mut self, queue: u32) -> Option<Box<End<R>>> {
        self.lines.at_mut(queue).take()
    }

    #[inline(always)]
    pub fn give_back(&mut self, end: Box<End<R>>) {
        let line = self.lines.at_mut(end.queue);
        debug_assert!(line.is_none());
        // Optimiser trick: the line is empty, and an assignment would bring its drop code.
        std::mem::forget(line.replace(end));
    }

    pub fn insert(&mut self, end: Box<End<R>>) {
        // The notice of a number's last owner comes first.
        assert!(
            self.find(end.queue).is_none(),
            "the kernel gave two queue pairs one number"
        );
        self.place(end);
        self.count += 1;
        if self.count > self.lines.items_mut().len() {
            let mut lines =
                std::mem::replace(&mut self.lines, Masked::new(self.count as u32, || None));
            let displaced = std::mem::take(&mut self.displaced).into_values();
            (lines
                .items_mut()
                .iter_mut()
                .filter_map(Option::take)
                .chain(displaced))
            .for_each(|end| self.place(end));
        }
        // With this much to spare, swapping entries while polling never allocates.
        self.displaced.reserve(self.displaced.len());
    }

    pub fn remove(&mut self, queue: u32) -> Option<Box<End<R>>> {
        self.find(queue)?;
        self.count -= 1;
        self.lend(queue)
    }

    pub fn ends(&mut self) -> impl Iterator<Item = &mut End<R>> {
        let cached = self.lines.items_mut().iter_mut().flatten();
        cached
            .chain(self.displaced.values_mut())
            .map(|end| &mut **end)
    }
}
