//! Parts of files, mapped so that they can be registered.
#![allow(unsafe_code)]

use std::fs::{File, Metadata};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd};
use std::os::unix::fs::MetadataExt;
use std::ptr::NonNull;

use rdma_sys::{Errno, FileAccess, Pages, page_size};

use super::raw::Memory;
use crate::types::error::{Error, Result};

const MAP: &str = "map the file";

/// `length` bytes of a file, which start `skipped` bytes into their first page.
pub(super) struct MappedFile {
    pages: Pages,
    skipped: usize,
    length: usize,
}

impl MappedFile {
    /// # Safety
    /// While it lives, that part of the file is not truncated. Nor does anything else change it
    /// while a slice of it exists.
    pub unsafe fn new(
        file: BorrowedFd<'_>,
        offset: u64,
        length: usize,
        access: FileAccess,
    ) -> Result<Self> {
        if length == 0 {
            return Err(Error::invalid(MAP, "the length is 0"));
        }
        let skipped = (offset % page_size() as u64) as usize;
        // On hugetlbfs, only whole huge pages can be unmapped.
        let block = metadata(file)?.blksize().max(1) as usize;
        let mapped = length.saturating_add(skipped);
        let mapped = mapped.checked_next_multiple_of(block).unwrap_or(mapped);
        let pages = Pages::of_file_with(file, offset - skipped as u64, mapped, access);
        // After the mapping, which on hugetlbfs makes the file long enough.
        check_within(file, offset, length)?;
        Ok(Self {
            pages: pages.map_err(|errno| explain(errno, access))?,
            skipped,
            length,
        })
    }

    fn pointer(&self) -> NonNull<[u8]> {
        // SAFETY: the mapping has `skipped + length` bytes.
        let start = unsafe { self.pages.as_ptr().add(self.skipped) };
        NonNull::slice_from_raw_parts(start, self.length)
    }
}

fn metadata(file: BorrowedFd<'_>) -> Result<Metadata> {
    // SAFETY: the descriptor is open, and this `File` never closes it. A duplicate would, when it
    // was closed, release the process's locks on the file.
    let file = ManuallyDrop::new(unsafe { File::from_raw_fd(file.as_raw_fd()) });
    file.metadata().map_err(|error| Error::system(MAP, error))
}

/// The kernel maps past the end of a file without complaint, and then fails to pin those pages.
fn check_within(file: BorrowedFd<'_>, offset: u64, length: usize) -> Result<()> {
    let metadata = metadata(file)?;
    let size = metadata.len();
    if metadata.is_file() && offset.saturating_add(length as u64) > size {
        let reason =
            format!("{length} bytes at offset {offset} pass the end of the file, which has {size}");
        return Err(Error::invalid(MAP, reason));
    }
    Ok(())
}

fn explain(errno: Errno, access: FileAccess) -> Error {
    let advice = match (errno, access) {
        (Errno::EACCES | Errno::EPERM, FileAccess::ReadWrite) => {
            "it must be open for reading and writing, and not sealed; to only send it, use `register_read_only_file`"
        }
        (Errno::EACCES, _) => "it must be open for reading",
        (Errno::ENODEV, _) => "it is not a kind of file that can be mapped",
        (Errno::EINVAL, _) => "on hugetlbfs the offset must be a multiple of the huge page size",
        _ => return Error::system(MAP, errno),
    };
    Error::invalid(MAP, format!("{errno} ({advice})"))
}

impl AsRef<[u8]> for MappedFile {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the bytes are mapped and within the file, and `new` requires that they stay so
        // and do not change under a slice.
        unsafe { self.pointer().as_ref() }
    }
}

// SAFETY: the mapping is this value's own. Only `register_file` uses this, with a writable mapping
// of bytes that nothing else changes.
unsafe impl Memory for MappedFile {
    fn bytes(&mut self) -> NonNull<[u8]> {
        self.pointer()
    }
}
