//! The kernel's error numbers.

use std::{fmt, io};

/// Why the kernel refused something.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Errno(pub i32);

macro_rules! errnos {
    ($($name:ident)*) => {
        impl Errno {
            $(pub const $name: Self = Self(libc::$name);)*
        }

        impl fmt::Debug for Errno {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                match *self {
                    $(Self::$name => formatter.write_str(stringify!($name)),)*
                    Self(number) => write!(formatter, "Errno({number})"),
                }
            }
        }
    };
}

errnos! {
    E2BIG EACCES EADDRINUSE EADDRNOTAVAIL EAFNOSUPPORT EAGAIN EBADF EBUSY ECONNREFUSED ECONNRESET
    EEXIST EFAULT EHOSTUNREACH EINTR EINVAL EIO EMFILE EMSGSIZE ENETDOWN ENETUNREACH ENFILE ENOBUFS
    ENODATA ENODEV ENOENT ENOMEM ENOSPC ENOSYS ENOTTY ENXIO EOPNOTSUPP EOVERFLOW EPERM EPROTO
    EPROTONOSUPPORT ERANGE EREMOTEIO ETIMEDOUT
}

impl Errno {
    /// The error of this thread's latest failed system call.
    pub fn last() -> Self {
        io::Error::last_os_error().into()
    }

    /// Passes on a system call's result, unless it is negative.
    pub fn check<T: Default + PartialOrd>(result: T) -> Result<T, Self> {
        if result < T::default() {
            Err(Self::last())
        } else {
            Ok(result)
        }
    }
}

impl fmt::Display for Errno {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        io::Error::from(*self).fmt(formatter)
    }
}

impl std::error::Error for Errno {}

impl From<Errno> for io::Error {
    fn from(errno: Errno) -> Self {
        Self::from_raw_os_error(errno.0)
    }
}

impl From<rustix::io::Errno> for Errno {
    fn from(errno: rustix::io::Errno) -> Self {
        Self(errno.raw_os_error())
    }
}

/// An error that did not come from the kernel, such as a malformed sysfs file, becomes `EPROTO`.
impl From<io::Error> for Errno {
    fn from(error: io::Error) -> Self {
        error.raw_os_error().map_or(Self::EPROTO, Self)
    }
}
