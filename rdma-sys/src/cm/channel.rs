//! The open node, and how a command is written to it.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Errno;
use crate::abi::cm::Header;

/// Where the connection manager's node is.
pub const NODE: &str = "/dev/infiniband/rdma_cm";

/// Readable while an event is waiting. No command blocks for one.
#[derive(Debug)]
pub(super) struct Channel(File);

impl Channel {
    pub fn open() -> Result<Self, Errno> {
        let mut options = File::options();
        options.read(true).write(true);
        Ok(Self(options.custom_flags(libc::O_NONBLOCK).open(NODE)?))
    }

    /// Sends a command that has no response.
    pub fn tell(&self, code: u32, command: impl IntoBytes + Immutable) -> Result<(), Errno> {
        self.write(code, command.as_bytes(), 0)
    }

    /// Sends the command that `command` builds round the address for its response.
    pub fn ask<C: IntoBytes + Immutable, R: FromBytes + IntoBytes>(
        &self,
        code: u32,
        command: impl FnOnce(u64) -> C,
    ) -> Result<R, Errno> {
        let mut response = R::new_zeroed();
        // Exposing the address tells the compiler that the system call may write there. The kernel
        // writes no more than the header's length, and any bytes are a valid `R`.
        let address = response.as_mut_bytes().as_mut_ptr().expose_provenance();
        self.write(code, command(address as u64).as_bytes(), size_of::<R>())?;
        Ok(response)
    }

    fn write(&self, code: u32, command: &[u8], response_length: usize) -> Result<(), Errno> {
        let header = Header {
            cmd: code,
            input: command.len() as u16,
            output: response_length as u16,
        };
        // The kernel takes a command whole, or not at all.
        Ok((&self.0).write_all(&[header.as_bytes(), command].concat())?)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
