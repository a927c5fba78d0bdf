//! Doorbell pages: shared memory that stands in for a device's registers.
#![allow(unsafe_code)]

use crate::frontend::Errno;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// The size of this machine's pages.
pub(crate) fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Zeroed device memory that the user can map, such as a UAR. Clones share it.
#[derive(Clone)]
pub(crate) struct DevicePage(Arc<Shared>);

struct Shared {
    file: File,
    address: usize,
    length: usize,
}

impl DevicePage {
    /// Each costs a file descriptor, so make it when it is first mapped.
    pub fn new(length: usize) -> Result<Self, Errno> {
        // SAFETY: the name is a C string.
        let fd = unsafe { libc::memfd_create(c"rdma-sim-uar".as_ptr(), libc::MFD_CLOEXEC) };
        if fd < 0 {
            return Err(io::Error::last_os_error().into());
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        let file = unsafe { File::from_raw_fd(fd) };
        file.set_len(length as u64)?;
        let (access, fd) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
        // SAFETY: a new mapping, at an address that the kernel picks.
        let address = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                length,
                access,
                libc::MAP_SHARED,
                fd,
                0,
            )
        };
        if address == libc::MAP_FAILED {
            return Err(io::Error::last_os_error().into());
        }
        Ok(Self(Arc::new(Shared {
            file,
            address: address as usize,
            length,
        })))
    }

    /// The eight bytes at an aligned offset, read at once.
    pub fn load(&self, offset: usize) -> [u8; 8] {
        assert!(offset.is_multiple_of(8) && offset + 8 <= self.0.length);
        // SAFETY: the word is aligned, and inside a mapping that lives as long as `self`.
        let word = unsafe { AtomicU64::from_ptr((self.0.address + offset) as *mut u64) };
        word.load(Ordering::Acquire).to_ne_bytes()
    }

    /// Watches the eight bytes at an aligned offset.
    pub fn register(&self, offset: usize) -> Register {
        Register {
            page: self.clone(),
            offset,
            last: self.load(offset),
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        unsafe { libc::munmap(self.address as *mut _, self.length) };
    }
}

/// A doorbell register, and what it last held.
pub(crate) struct Register {
    page: DevicePage,
    offset: usize,
    last: [u8; 8],
}

impl Register {
    /// The register's bytes, if they differ from those at the last call.
    pub fn changed(&mut self) -> Option<[u8; 8]> {
        let now = self.page.load(self.offset);
        (std::mem::replace(&mut self.last, now) != now).then_some(now)
    }
}
