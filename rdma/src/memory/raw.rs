//! The `unsafe` tier: memory that the library cannot vouch for, and views of exposed memory.
//!
//! ```
//! # #![allow(unsafe_code)]
//! use rdma::raw;
//!
//! let pd = rdma::Device::open("sim:mlx5")?.protection_domain()?;
//! let exposed = pd.buffer_from(b"settled")?.expose(rdma::rights::ReadWrite)?;
//! // SAFETY: no peer has been given the key, and no request names the memory.
//! assert_eq!(unsafe { raw::view(&exposed) }, b"settled");
//! # Ok::<(), rdma::Error>(())
//! ```
#![allow(unsafe_code)]

use std::os::fd::AsFd;
use std::ptr::NonNull;

use rdma_sys::Pages;

use super::storage::Storage;
use super::{Buffer, Exposed, Registrar};
use crate::types::error::{Error, Result};
use crate::types::rights::Rights;

/// An owner of bytes that stay where they are, such as another library's allocation.
///
/// # Safety
/// From the call of [`bytes`](Self::bytes) until the value is dropped, the bytes are initialised,
/// readable and writable, and are reached in no other way. The value is not moved in that time.
pub unsafe trait Memory: Send + Sync + 'static {
    /// Where the bytes are. It is called once.
    fn bytes(&mut self) -> NonNull<[u8]>;
}

/// Registers `memory`, and drops it once every device has let go of it.
///
/// # Errors
/// As for [`Registrar::register`]; `memory` is then dropped.
pub fn register(registrar: &Registrar, memory: impl Memory) -> Result<Buffer> {
    // An `Arc`, because moving a `Box` would claim its contents as unique.
    let mut keeper = std::sync::Arc::new(memory);
    let bytes = std::sync::Arc::get_mut(&mut keeper)
        .expect("it is new")
        .bytes();
    // SAFETY: the trait's contract is the storage's.
    let storage = unsafe { Storage::foreign(bytes, Box::new(keeper)) };
    let region = registrar.region(storage).map_err(|(error, _)| error)?;
    Ok(Buffer::whole(region, bytes.len()))
}

/// Registers bytes that nothing here owns.
///
/// # Errors
/// As for [`Registrar::register`].
///
/// # Safety
/// The bytes are initialised, readable and writable, and are reached in no other way, for as long
/// as the buffer exists in any form: held, posted, shared, exposed or attached. A leaked buffer
/// exists for ever; [`register`] tells the owner when it is over.
pub unsafe fn register_pointer(registrar: &Registrar, bytes: NonNull<[u8]>) -> Result<Buffer> {
    register(registrar, Borrowed(bytes))
}

/// Maps `length` bytes of a file from `offset`, a multiple of the page size, and registers them.
/// The kernel refuses to pin most disks' files for writing; `tmpfs` and `hugetlbfs` work.
///
/// # Errors
/// The file cannot be mapped for writing, or as for [`Registrar::register`].
///
/// # Safety
/// While the buffer exists in any form, nothing else, in any process, changes or truncates that
/// part of the file.
pub unsafe fn register_file(
    registrar: &Registrar,
    file: impl AsFd,
    offset: u64,
    length: usize,
) -> Result<Buffer> {
    let pages = Pages::of_file(file.as_fd(), offset, length).map_err(|errno| {
        let reason = format!("{errno} (it must be open for reading and writing, and the offset a multiple of the page size)");
        Error::invalid("map the file", reason)
    })?;
    register(registrar, Mapped(pages))
}

/// Exposed memory as a slice, with no copy.
///
/// # Safety
/// While the slice lives, no peer, request or thread writes the bytes. Keys can be guessed, so this
/// trusts every peer of the memory's protection domains.
pub unsafe fn view<R: Rights>(memory: &Exposed<R>) -> &[u8] {
    // SAFETY: the bytes are initialised and live as long as `memory`; the caller vouches for the rest.
    unsafe { &*whole(memory) }
}

/// Exposed memory as a mutable slice, with no copy.
///
/// # Safety
/// As for [`view`], and no request that names the bytes is outstanding.
pub unsafe fn view_mut<R: Rights>(memory: &mut Exposed<R>) -> &mut [u8] {
    // SAFETY: as for `view`, and `memory` is borrowed exclusively.
    unsafe { &mut *whole(memory) }
}

fn whole<R: Rights>(memory: &Exposed<R>) -> *mut [u8] {
    std::ptr::slice_from_raw_parts_mut(memory.at(0, 0).expect("no bytes always fit"), memory.len())
}

struct Borrowed(NonNull<[u8]>);

// SAFETY: it only carries an address, of plain bytes.
unsafe impl Send for Borrowed {}
// SAFETY: as above.
unsafe impl Sync for Borrowed {}

// SAFETY: the caller of `register_pointer` vouches for the bytes.
unsafe impl Memory for Borrowed {
    fn bytes(&mut self) -> NonNull<[u8]> {
        self.0
    }
}

struct Mapped(Pages);

// SAFETY: the mapping is this value's own, and the caller of `register_file` vouches for the file.
unsafe impl Memory for Mapped {
    fn bytes(&mut self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.0.as_ptr(), self.0.len())
    }
}
