//! Files from which the kernel's events are read.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::fs::{OFlags, fcntl_setfl};
use zerocopy::{FromBytes, IntoBytes};

use crate::Errno;

/// A context's asynchronous events, or a completion channel. Reading never blocks.
#[derive(Debug)]
pub struct EventFile(File);

impl EventFile {
    pub fn new(descriptor: OwnedFd) -> Self {
        set_nonblocking(descriptor.as_fd());
        Self(descriptor.into())
    }

    /// The next record, or `None` if none is waiting. `EIO` means that the file is closed and
    /// empty; the end of a pipe or socket is reported the same way.
    pub fn read<Record: FromBytes + IntoBytes>(&self) -> Result<Option<Record>, Errno> {
        let mut record = Record::new_zeroed();
        match (&self.0).read(record.as_mut_bytes()).map_err(Errno::from) {
            Ok(length) if length == size_of::<Record>() => Ok(Some(record)),
            Ok(0) => Err(Errno::EIO),
            Ok(_) => Err(Errno::EPROTO),
            Err(Errno::EAGAIN) => Ok(None),
            Err(errno) => Err(errno),
        }
    }
}

pub fn set_nonblocking(file: BorrowedFd<'_>) {
    // It cannot fail on an open descriptor.
    let _ = fcntl_setfl(file, OFlags::NONBLOCK);
}

impl AsFd for EventFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsRawFd for EventFile {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
