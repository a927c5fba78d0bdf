//! The few system calls that the standard library lacks.
#![allow(unsafe_code)]

use rdma_sys::Errno;
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, RawFd};

/// Sends a short record whole if there is room, and says whether there was.
pub(crate) fn send_now(socket: BorrowedFd<'_>, bytes: &[u8]) -> bool {
    let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
    // SAFETY: the pointer and the length are a slice's.
    unsafe {
        libc::send(
            socket.as_raw_fd(),
            bytes.as_ptr().cast(),
            bytes.len(),
            flags,
        ) > 0
    }
}

/// Reads what is waiting, even from a socket that blocks, and returns its length.
pub(crate) fn receive_now(socket: BorrowedFd<'_>, bytes: &mut [u8]) -> usize {
    let (start, length) = (bytes.as_mut_ptr().cast(), bytes.len());
    // SAFETY: the pointer and the length are a slice's.
    let received = unsafe { libc::recv(socket.as_raw_fd(), start, length, libc::MSG_DONTWAIT) };
    received.try_into().unwrap_or(0)
}

pub(crate) fn set_option(
    socket: BorrowedFd<'_>,
    level: i32,
    name: i32,
    value: i32,
) -> Result<(), Errno> {
    let (pointer, length) = ((&raw const value).cast(), size_of_val(&value) as u32);
    // SAFETY: the pointer and the length are an integer's.
    Errno::check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, pointer, length) })
        .map(drop)
}

/// Linux doubles `bytes`, and charges each record more than 512 bytes of the result.
pub(crate) fn limit_send_buffer(socket: BorrowedFd<'_>, bytes: usize) -> Result<(), Errno> {
    set_option(socket, libc::SOL_SOCKET, libc::SO_SNDBUF, bytes as i32)
}

/// A reference to the file behind a descriptor that a command names; `EBADF` if there is none.
pub(crate) fn duplicate(descriptor: RawFd) -> Result<File, Errno> {
    // SAFETY: duplicating changes nothing about the original, and nothing else owns the copy.
    unsafe {
        Errno::check(libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 0))
            .map(|copy| File::from_raw_fd(copy))
    }
}

/// A counter that is readable while it is not zero, and never blocks.
pub(crate) fn event_counter() -> Result<File, Errno> {
    // SAFETY: the descriptor is new, so nothing else owns it.
    unsafe {
        let descriptor = libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK);
        Errno::check(descriptor).map(|descriptor| File::from_raw_fd(descriptor))
    }
}

/// Asks that this thread's short sleeps end on time, and that it then runs soon even if other
/// threads keep every core busy. Both need no privilege, and are only hints.
pub(crate) fn prefer_prompt_wakeups() {
    const SLACK_NANOSECONDS: libc::c_ulong = 1_000;
    const SLICE_NANOSECONDS: u64 = 100_000;
    let size = size_of::<libc::sched_attr>() as u32;
    // SAFETY: all zeros is a valid `sched_attr`, both calls stay within its size, and they change
    // only how this thread is scheduled.
    unsafe {
        libc::prctl(libc::PR_SET_TIMERSLACK, SLACK_NANOSECONDS);
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0;
        if known && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_runtime = SLICE_NANOSECONDS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
