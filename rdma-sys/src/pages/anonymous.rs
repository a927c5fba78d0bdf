//! Zeroed pages, cut from a few large mappings.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Range;
use std::ptr;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use super::arena::{Arena, Class};
use super::{READ_WRITE, map, page_size};
use crate::Errno;

/// From here on, an allocation gains from transparent huge pages. Below it, one would keep a whole
/// huge page resident for as long as it is pinned.
const LARGE: usize = 2 << 20;
const SMALLEST_CHUNK: usize = 256 << 10;
/// The most nodes that Linux can be configured for.
const NUMA_NODES: usize = 1024;

static ARENA: Mutex<Arena> = Mutex::new(Arena::new());

/// As `malloc` does, it is held across a `fork`, so that no child finds it locked for ever.
fn arena() -> MutexGuard<'static, Arena> {
    thread_local! {
        static HELD: Cell<Option<MutexGuard<'static, Arena>>> = const { Cell::new(None) };
    }
    extern "C" fn before_fork() {
        HELD.set(Some(ARENA.lock().unwrap_or_else(PoisonError::into_inner)));
    }
    extern "C" fn after_fork() {
        HELD.set(None);
    }
    static HOOKS: Once = Once::new();
    // SAFETY: the handlers only lock and unlock, and nothing forks while it holds the lock.
    HOOKS.call_once(|| unsafe {
        libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(after_fork));
    });
    ARENA.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The address of `length` zeros. `length` is a multiple of the page size.
pub(super) fn allocate(length: usize, numa_node: Option<u32>) -> Result<usize, Errno> {
    let class = Class {
        is_large: length >= LARGE,
        numa_node,
    };
    let mut arena = arena();
    if let Some(start) = arena.take(class, length) {
        return Ok(start);
    }
    // Growing by a quarter keeps both the mappings and the unused address space few.
    let most = if class.is_large { 1 << 30 } else { 64 << 20 };
    let grown = (arena.mapped(class) / 4).clamp(SMALLEST_CHUNK, most);
    // The sanitizer sees a use after free only if the pages are unmapped.
    let wanted = match cfg!(asan) {
        true => length,
        false => length.max(grown.next_multiple_of(page_size())),
    };
    let chunk = map_chunk(wanted, class).or_else(|_| map_chunk(length, class))?;
    arena.add(class, chunk.clone(), length);
    Ok(chunk.start)
}

/// Returns pages to the system. False if they did not come from [`allocate`].
///
/// # Safety
/// The range is a whole allocation or mapping, and nothing uses it any more.
pub(super) unsafe fn free(range: Range<usize>) -> bool {
    if arena().chunk_of(range.start).is_none() {
        return false;
    }
    let start = ptr::with_exposed_provenance_mut::<u8>(range.start);
    // SAFETY: the pages are private, anonymous and unused. Dropped ones read as zeros; the kernel
    // refuses to drop those that `mlockall` has locked.
    unsafe {
        if libc::madvise(start.cast(), range.len(), libc::MADV_DONTNEED) != 0 {
            start.write_bytes(0, range.len());
        }
    }
    let unused = arena().give_back(range);
    // SAFETY: no allocation is left in the chunk, and the arena has forgotten it.
    if let Some((chunk, class)) = unused.filter(|(chunk, _)| unsafe { !unmap(chunk) }) {
        arena().add(class, chunk, 0);
    }
    true
}

fn map_chunk(length: usize, class: Class) -> Result<Range<usize>, Errno> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    let start = map(length, READ_WRITE, flags, -1, 0)?;
    let chunk = start.expose_provenance().get()..start.addr().get() + length;
    if !class.is_large {
        // SAFETY: the advice changes no contents. It fails only if there are no such huge pages.
        unsafe { libc::madvise(start.as_ptr().cast(), length, libc::MADV_NOHUGEPAGE) };
    }
    if let Some(Err(errno)) = class.numa_node.map(|node| prefer(&chunk, node as usize)) {
        // SAFETY: it was just mapped, and nobody else knows of it.
        unsafe { unmap(&chunk) };
        return Err(errno);
    }
    Ok(chunk)
}

/// Makes the pages come from `node` while it has any, and then from the nearest.
fn prefer(chunk: &Range<usize>, node: usize) -> Result<(), Errno> {
    const WORD_BITS: usize = u64::BITS as usize;
    let mut nodes = [0_u64; NUMA_NODES / WORD_BITS];
    *nodes.get_mut(node / WORD_BITS).ok_or(Errno::EINVAL)? = 1 << (node % WORD_BITS);
    // SAFETY: the kernel reads one bit fewer than it is told, and a policy changes no contents.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mbind,
            chunk.start,
            chunk.len(),
            libc::MPOL_PREFERRED as usize,
            nodes.as_ptr(),
            NUMA_NODES + 1,
            0_usize,
        )
    };
    (result == 0).then_some(()).ok_or_else(Errno::last)
}

/// False if the kernel refuses, as it does when the process has all the mappings that it may.
///
/// # Safety
/// Nothing uses the range.
unsafe fn unmap(range: &Range<usize>) -> bool {
    // SAFETY: nothing uses the range, so no reference to it is left dangling.
    unsafe { libc::munmap(ptr::with_exposed_provenance_mut(range.start), range.len()) == 0 }
}
