//! GPU memory. This is compiled, but never linked to CUDA or run.
#![allow(unsafe_code)]
#![expect(dead_code, reason = "it needs a GPU")]

use crate::Result;
use rdma::{DeviceMemory, ProtectionDomain, raw, rights::ReadWrite};
use std::ffi::c_int;
use std::os::fd::{FromRawFd, OwnedFd};

// ANCHOR: driver
// From libcuda, the CUDA driver API. A result of 0 is success.
unsafe extern "C" {
    fn cuMemGetHandleForAddressRange(
        handle: *mut c_int,
        pointer: u64,
        size: usize,
        handle_type: c_int,
        flags: u64,
    ) -> c_int;
    fn cuPointerSetAttribute(value: *const c_int, name: c_int, pointer: u64) -> c_int;
}
const CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD: c_int = 1;
const CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: c_int = 6;

fn check(result: c_int) -> Result {
    (result == 0).then_some(()).ok_or_else(|| format!("CUDA error {result}").into())
}
// ANCHOR_END: driver

// ANCHOR: dma_buf
/// `pointer` is from `cuMemAlloc`. It and `size` are multiples of the host's page size.
fn by_dma_buf(
    pd: &ProtectionDomain,
    pointer: u64,
    size: usize,
) -> Result<DeviceMemory<ReadWrite>> {
    let (mut descriptor, kind) = (-1, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
    // SAFETY: on success CUDA has written a new descriptor, which is ours to close.
    let file = unsafe {
        check(cuMemGetHandleForAddressRange(&mut descriptor, pointer, size, kind, 0))?;
        OwnedFd::from_raw_fd(descriptor)
    };
    Ok(pd.memory().dma_buf(file, 0, size, ReadWrite)?)
}
// ANCHOR_END: dma_buf

// ANCHOR: pointer
/// # Safety
/// The `size` bytes at `pointer` are freed only when `tensor` is dropped.
unsafe fn by_pointer(
    pd: &ProtectionDomain,
    pointer: u64,
    size: usize,
    tensor: impl Send + 'static,
) -> Result<DeviceMemory<ReadWrite>> {
    // SAFETY: the tensor keeps the memory, to which there can be no Rust reference.
    unsafe {
        // Makes CUDA's synchronous copies finish before they return.
        check(cuPointerSetAttribute(&1, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, pointer))?;
        let start = pointer as *mut u8;
        Ok(raw::register_foreign(&pd.memory(), start, size, ReadWrite, tensor)?)
    }
}
// ANCHOR_END: pointer
