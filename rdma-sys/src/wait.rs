//! Sleeping until a file has something to say.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;
use std::time::{Duration, Instant};

use crate::Errno;

/// Waits until any of `files` is readable or closed, and says which are; none, if time ran out.
///
/// `None` waits for ever. A signal neither ends the wait nor lengthens it.
pub fn wait<const N: usize>(
    files: [BorrowedFd<'_>; N],
    timeout: Option<Duration>,
) -> Result<[bool; N], Errno> {
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let mut entries = files.map(|file| libc::pollfd {
        fd: file.as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    });
    loop {
        let left = deadline.map(|deadline| {
            let left = deadline.saturating_duration_since(Instant::now());
            libc::timespec {
                tv_sec: left.as_secs() as _,
                tv_nsec: left.subsec_nanos().into(),
            }
        });
        let left = left.as_ref().map_or(ptr::null(), ptr::from_ref);
        // SAFETY: `entries` has `N` elements, and `left` is null or points to a live value.
        let result = unsafe { libc::ppoll(entries.as_mut_ptr(), N as _, left, ptr::null()) };
        match Errno::check(result) {
            Ok(_) => return Ok(entries.map(|entry| entry.revents != 0)),
            Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno),
        }
    }
}

/// [`wait`] for one file.
pub fn wait_readable(file: BorrowedFd<'_>, timeout: Option<Duration>) -> Result<bool, Errno> {
    wait([file], timeout).map(|[ready]| ready)
}
