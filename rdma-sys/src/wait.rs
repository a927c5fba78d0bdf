//! Sleeping until a file has something to say.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

use crate::Errno;

/// Waits until any of `files` is readable or closed, and says which are; none, if time ran out.
///
/// `None` waits for ever. A signal neither ends the wait nor lengthens it.
pub fn wait<const N: usize>(
    files: [BorrowedFd<'_>; N],
    timeout: Option<Duration>,
) -> Result<[bool; N], Errno> {
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let mut entries = files.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN));
    retry_on_intr(|| {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let left = left.and_then(|left| Timespec::try_from(left).ok());
        poll(&mut entries, left.as_ref())
    })?;
    Ok(entries.map(|entry| !entry.revents().is_empty()))
}

/// [`wait`] for one file.
pub fn wait_readable(file: BorrowedFd<'_>, timeout: Option<Duration>) -> Result<bool, Errno> {
    wait([file], timeout).map(|[ready]| ready)
}
