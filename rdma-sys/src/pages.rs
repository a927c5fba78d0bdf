//! Whole pages of memory, mapped for as long as their owner lives.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};

use crate::Errno;

/// The size of a normal page, which on aarch64 is known only at run time.
pub fn page_size() -> usize {
    rustix::param::page_size()
}

/// The default size of a huge page. `EOPNOTSUPP` if the kernel has none.
pub fn huge_page_size() -> Result<usize, Errno> {
    let kibibytes = std::fs::read_to_string("/proc/meminfo")?
        .lines()
        .find_map(|line| {
            line.strip_prefix("Hugepagesize:")?
                .strip_suffix("kB")?
                .trim()
                .parse::<usize>()
                .ok()
        });
    kibibytes.map(|size| size * 1024).ok_or(Errno::EOPNOTSUPP)
}

/// Readable, writable, page-aligned memory. It hands out only a pointer, never a reference.
#[derive(Debug)]
pub struct Pages {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: a mapping belongs to no thread, and this type never touches its contents.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    /// At least `bytes` of zeroed memory. Zero bytes is `EINVAL`.
    pub fn new(bytes: usize) -> Result<Self, Errno> {
        Self::anonymous(bytes, page_size(), 0)
    }

    /// The same in huge pages of the default size. `ENOMEM` if too few are reserved.
    pub fn huge(bytes: usize) -> Result<Self, Errno> {
        Self::anonymous(bytes, huge_page_size()?, libc::MAP_HUGETLB)
    }

    /// A shared view of part of a file, or of a device.
    pub fn of_file(file: BorrowedFd<'_>, offset: u64, length: usize) -> Result<Self, Errno> {
        Self::map(length, libc::MAP_SHARED, file.as_raw_fd(), offset)
    }

    fn anonymous(bytes: usize, page: usize, flags: i32) -> Result<Self, Errno> {
        let length = bytes.checked_next_multiple_of(page).ok_or(Errno::ENOMEM)?;
        Self::map(
            length,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | flags,
            -1,
            0,
        )
    }

    fn map(length: usize, flags: i32, file: i32, offset: u64) -> Result<Self, Errno> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks the address, so no existing mapping is replaced.
        let start = unsafe {
            libc::mmap(
                ptr::null_mut(),
                length,
                protection,
                flags,
                file,
                offset.cast_signed(),
            )
        };
        match NonNull::new(start.cast()) {
            Some(pointer) if start != libc::MAP_FAILED => Ok(Self {
                start: pointer,
                length,
            }),
            _ => Err(Errno::last()),
        }
    }

    #[inline(always)]
    pub fn as_ptr(&self) -> NonNull<u8> {
        self.start
    }

    /// The address to give the kernel.
    pub fn address(&self) -> u64 {
        self.start.as_ptr().expose_provenance() as u64
    }

    /// The size in bytes; for anonymous memory, rounded up to whole pages.
    #[expect(clippy::len_without_is_empty, reason = "a mapping is never empty")]
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.length
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the range that `map` got, and nothing else unmaps it.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.length) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_are_aligned_zeroed_and_rounded_up() {
        let pages = Pages::new(page_size() + 1).unwrap();
        assert_eq!(pages.len(), 2 * page_size());
        assert_eq!(pages.address() % page_size() as u64, 0);
        // SAFETY: the pages are mapped, and nothing writes to them.
        let bytes = unsafe { std::slice::from_raw_parts(pages.as_ptr().as_ptr(), pages.len()) };
        assert!(bytes.iter().all(|&byte| byte == 0));
    }

    #[test]
    fn impossible_sizes_are_errors() {
        assert_eq!(Pages::new(0).unwrap_err(), Errno::EINVAL);
        assert_eq!(Pages::new(usize::MAX).unwrap_err(), Errno::ENOMEM);
        assert_eq!(Pages::new(1 << 62).unwrap_err(), Errno::ENOMEM);
    }
}
