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
        for watched in [file.as_raw_fd(), flag.as_raw_fd()] {
            let mut event = libc::epoll_event {
                events: libc::EPOLLIN as u32,
                u64: 0,
            };
            // SAFETY: both descriptors are open, and the event is live.
            Errno::check(unsafe {
                libc::epoll_ctl(
                    epoll.as_raw_fd(),
                    libc::EPOLL_CTL_ADD,
                    watched,
                    &raw mut event,
                )
            })?;
        }
        Ok(Self {
            epoll,
            flag: flag.into(),
        })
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
