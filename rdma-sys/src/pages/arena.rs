//! The bookkeeping that lets many allocations share a few mappings.
//!
//! Unmapping the middle of a mapping makes two, and a process may have only `vm.max_map_count` of
//! them. So allocations are cut from chunks, and only a whole chunk is ever unmapped.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// What every allocation in a chunk has in common, since the kernel keeps it for each mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Class {
    /// Whether transparent huge pages may back it.
    pub is_large: bool,
    pub numa_node: Option<u32>,
}

pub(super) struct Arena {
    /// Each chunk's end and class, by its start.
    chunks: BTreeMap<usize, (usize, Class)>,
    /// Each free extent's end, by its start. None spans two chunks.
    free: BTreeMap<usize, usize>,
    /// The same extents, as class, length and start.
    by_length: BTreeSet<(Class, usize, usize)>,
}

impl Arena {
    pub const fn new() -> Self {
        Self {
            chunks: BTreeMap::new(),
            free: BTreeMap::new(),
            by_length: BTreeSet::new(),
        }
    }

    /// The start of `length` bytes, from the shortest free extent that has them.
    pub fn take(&mut self, class: Class, length: usize) -> Option<usize> {
        let fitting = (class, length, 0)..=(class, usize::MAX, usize::MAX);
        let &(_, free, start) = self.by_length.range(fitting).next()?;
        self.remove_free(class, start..start + free);
        self.insert_free(class, start + length..start + free);
        Some(start)
    }

    /// How many bytes the chunks of a class have.
    pub fn mapped(&self, class: Class) -> usize {
        let chunks = self.chunks.iter().filter(|(_, chunk)| chunk.1 == class);
        chunks.map(|(start, (end, _))| end - start).sum()
    }

    /// Adds a chunk, whose first `taken` bytes are in use.
    pub fn add(&mut self, class: Class, chunk: Range<usize>, taken: usize) {
        self.chunks.insert(chunk.start, (chunk.end, class));
        self.insert_free(class, chunk.start + taken..chunk.end);
    }

    /// The chunk that holds `address`.
    pub fn chunk_of(&self, address: usize) -> Option<(Range<usize>, Class)> {
        let (&start, &(end, class)) = self.chunks.range(..=address).next_back()?;
        (address < end).then_some((start..end, class))
    }

    /// Frees what was taken. If that leaves its chunk unused, the chunk is removed and returned.
    pub fn give_back(&mut self, mut extent: Range<usize>) -> Option<(Range<usize>, Class)> {
        let (chunk, class) = self.chunk_of(extent.start)?;
        if let Some((&start, &end)) = self.free.range(chunk.start..extent.start).next_back()
            && end == extent.start
        {
            self.remove_free(class, start..end);
            extent.start = start;
        }
        if extent.end < chunk.end
            && let Some(&end) = self.free.get(&extent.end)
        {
            self.remove_free(class, extent.end..end);
            extent.end = end;
        }
        if extent == chunk {
            self.chunks.remove(&chunk.start);
            return Some((chunk, class));
        }
        self.insert_free(class, extent);
        None
    }

    fn insert_free(&mut self, class: Class, extent: Range<usize>) {
        if !extent.is_empty() {
            self.free.insert(extent.start, extent.end);
            self.by_length.insert((class, extent.len(), extent.start));
        }
    }

    fn remove_free(&mut self, class: Class, extent: Range<usize>) {
        self.free.remove(&extent.start);
        self.by_length.remove(&(class, extent.len(), extent.start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extents_never_overlap_and_every_chunk_comes_back() {
        const CHUNK: usize = 64;
        let mut random = fastrand::Rng::with_seed(1);
        let mut arena = Arena::new();
        let mut live: Vec<Range<usize>> = Vec::new();
        let (mut added, mut removed) = (0, 0);
        for step in 0.. {
            if step < 5000 && random.usize(..100) >= live.len() {
                let class = Class {
                    is_large: random.bool(),
                    numa_node: None,
                };
                let length = random.usize(1..=20);
                // Each new chunk touches the last, as mappings do.
                let start = arena.take(class, length).unwrap_or_else(|| {
                    added += 1;
                    arena.add(class, added * CHUNK..(added + 1) * CHUNK, length);
                    added * CHUNK
                });
                let (chunk, its_class) = arena.chunk_of(start).unwrap();
                assert!(its_class == class && start + length <= chunk.end);
                let is_apart = |old: &Range<usize>| old.end <= start || start + length <= old.start;
                assert!(live.iter().all(is_apart));
                live.push(start..start + length);
            } else if live.is_empty() {
                break;
            } else {
                let extent = live.swap_remove(random.usize(..live.len()));
                if let Some((chunk, _)) = arena.give_back(extent) {
                    assert!(live.iter().all(|old| !chunk.contains(&old.start)));
                    removed += 1;
                }
            }
        }
        assert_eq!(added, removed);
        assert!(arena.chunks.is_empty() && arena.free.is_empty() && arena.by_length.is_empty());
    }
}
