//! The call into libFuzzer.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int};
use std::sync::OnceLock;

type Callback = unsafe extern "C" fn(*const u8, usize) -> c_int;

#[cfg(asan)]
unsafe extern "C" {
    #[link_name = "LLVMFuzzerRunDriver"]
    fn run_driver(count: &mut c_int, words: &mut *const *const c_char, callback: Callback)
    -> c_int;
}

/// Lets the workspace's ordinary builds compile this program.
#[cfg(not(asan))]
unsafe fn run_driver(_: &mut c_int, _: &mut *const *const c_char, _: Callback) -> c_int {
    panic!("this was built without libFuzzer (run `cargo xtask stress`)")
}

static CHECK: OnceLock<fn(&[u8])> = OnceLock::new();

unsafe extern "C" fn callback(data: *const u8, length: usize) -> c_int {
    // SAFETY: libFuzzer passes an allocation of that length, even if it is 0.
    CHECK.wait()(unsafe { std::slice::from_raw_parts(data, length) });
    0
}

pub fn run(check: fn(&[u8]), arguments: &[&str]) {
    CHECK.get_or_init(|| check);
    let words: Vec<_> = arguments
        .iter()
        .map(|&word| CString::new(word).unwrap())
        .collect();
    let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).collect();
    // SAFETY: the count is that of the strings, which outlive the call.
    let status = unsafe {
        run_driver(
            &mut (words.len() as c_int),
            &mut pointers.as_ptr(),
            callback,
        )
    };
    std::process::exit(status);
}
