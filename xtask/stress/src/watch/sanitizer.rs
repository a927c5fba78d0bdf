//! Questions for AddressSanitizer, which cannot see the software NIC's copies: they are assembly.
#![allow(unsafe_code)]

use std::ops::Range;

#[cfg(asan)]
unsafe extern "C" {
    safe fn __asan_region_is_poisoned(start: usize, length: usize) -> usize;
    safe fn __asan_describe_address(address: usize);
    safe fn __lsan_disable();
    safe fn __lsan_enable();
}

#[cfg(not(asan))]
use absent::*;

/// Lets the workspace's ordinary builds compile this program.
#[cfg(not(asan))]
mod absent {
    pub fn __asan_region_is_poisoned(_: usize, _: usize) -> usize {
        panic!("this was built without AddressSanitizer (run `cargo xtask stress`)")
    }
    pub fn __asan_describe_address(_: usize) {}
    pub fn __lsan_disable() {}
    pub fn __lsan_enable() {}
}

pub fn assert_allocated(range: &Range<usize>) {
    let poisoned = __asan_region_is_poisoned(range.start, range.len());
    if poisoned != 0 {
        __asan_describe_address(poisoned);
        panic!("the NIC was led to {range:x?}, which is not allocated");
    }
}

/// Runs `work`. If it `may_leak`, nothing that it allocates on this thread is reported as leaked.
pub fn excusing_leaks<T>(may_leak: bool, work: impl FnOnce() -> T) -> T {
    if !may_leak {
        return work();
    }
    __lsan_disable();
    let result = work();
    __lsan_enable();
    result
}
