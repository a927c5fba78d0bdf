//! One descriptor that is readable when a file is, or when another thread says so.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use crate::Errno;

/// An epoll instance that watches a file and a flag.
#[derive(Debug)]
pub struct Waker {
    epoll: OwnedFd,
    flag: File,
}

impl Waker {
    pub fn new(file: BorrowedFd<'_>) -> Result<Self, Errno> {
        // SAFETY: neither call has preconditions, and each returns a descriptor that is ours alone.
        let (epoll, flag) = unsafe {
            let own = |result: RawFd| Errno::check(result).map(|new| OwnedFd::from_raw_fd(new));
            let epoll = own(libc::epoll_create1(libc::EPOLL_CLOEXEC))?;
            (
                epoll,
                own(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK))?,
            )
        };
        let waker = Self {
            epoll,
            flag: flag.into(),
        };
        waker.watch(file)?;
        waker.watch(waker.flag.as_fd())?;
        Ok(waker)
    }

    /// Makes it readable while one more file is.
    pub fn watch(&self, file: BorrowedFd<'_>) -> Result<(), Errno> {
        self.control(libc::EPOLL_CTL_ADD, file)
    }

    pub fn unwatch(&self, file: BorrowedFd<'_>) {
        // It fails only if the file is not watched.
        let _ = self.control(libc::EPOLL_CTL_DEL, file);
    }

    fn control(&self, operation: libc::c_int, file: BorrowedFd<'_>) -> Result<(), Errno> {
        let mut event = libc::epoll_event {
            events: libc::EPOLLIN as u32,
            u64: 0,
        };
        let (epoll, file) = (self.epoll.as_raw_fd(), file.as_raw_fd());
        // SAFETY: both descriptors are open, and the event is live.
        Errno::check(unsafe { libc::epoll_ctl(epoll, operation, file, &raw mut event) }).map(drop)
    }

    /// Makes it readable until the next [`clear`](Self::clear).
    pub fn wake(&self) {
        // It fails only if the count would overflow, and then the flag is already up.
        let _ = (&self.flag).write(&1_u64.to_ne_bytes());
    }

    pub fn clear(&self) {
        // It fails only if the flag is already down.
        let _ = (&self.flag).read(&mut [0; size_of::<u64>()]);
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
