//! Explaining an errno by what it means at the call that gave it.

use std::io;

use rdma_providers::Error as ProviderError;
use rdma_sys::Errno;

use super::Error;

const NO_DESCRIPTORS: &str = " (raise the limit on open files with ulimit -n)";

impl Error {
    /// Explains a refused system call that involves no RDMA driver.
    pub(crate) fn system(operation: &'static str, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        let advice = match error.raw_os_error().map(Errno) {
            Some(Errno::EMFILE) => NO_DESCRIPTORS,
            Some(Errno::ENFILE) => " (the machine is out of open files; see fs.file-max)",
            Some(Errno::ENOMEM | Errno::ENOBUFS) => {
                " (the process, its cgroup or the machine is out of memory)"
            }
            Some(Errno::EPERM | Errno::EACCES) => {
                " (the process lacks a privilege that this needs)"
            }
            _ => "",
        };
        Self::System {
            operation,
            error,
            advice,
        }
    }

    pub(crate) fn routing_tables(errno: Errno) -> Self {
        const OPERATION: &str = "read the addresses and routes through netlink";
        match errno {
            // Only a software device says so.
            Errno::EIO => Self::kernel(OPERATION, errno),
            _ => Self::system(OPERATION, errno),
        }
    }

    /// Explains a refused uverbs command. Drivers pass their firmware's verdicts on as errnos that
    /// mean something else elsewhere.
    pub(crate) fn kernel(operation: &'static str, errno: Errno) -> Self {
        let advice = match errno {
            Errno::EIO => return Self::DeviceGone { operation },
            Errno::EOPNOTSUPP | Errno::EPROTONOSUPPORT => {
                let reason = "this device's kernel driver does not support it".to_owned();
                return Self::Unsupported { operation, reason };
            }
            Errno::EREMOTEIO => {
                let advice =
                    " (the device is still there, but its firmware failed the command; see dmesg)";
                return Self::advised(operation, Errno::EIO, advice);
            }
            Errno::ETIMEDOUT => " (the device's firmware did not answer in time; see dmesg)",
            Errno::EINVAL => {
                " (the driver refused a value that is within the limits it reports; dmesg may name it)"
            }
            Errno::ENOMEM | Errno::ENOSPC | Errno::ENFILE | Errno::EAGAIN => {
                " (the device, its cgroup or the machine is out of resources; free some and try again)"
            }
            Errno::EBUSY => " (something still uses it, or the firmware is busy)",
            Errno::ENODATA | Errno::ENOENT => {
                " (an address may just have left the GID table; choose the local address again)"
            }
            Errno::ENODEV | Errno::ENXIO => {
                " (the device or its network interface is being reset or removed)"
            }
            Errno::EMFILE => NO_DESCRIPTORS,
            Errno::EPERM | Errno::EACCES => {
                " (the process lacks a privilege, such as CAP_NET_RAW for a Q_Key of 2^31 or more, \
                 or is the child of a fork)"
            }
            _ => "",
        };
        Self::advised(operation, errno, advice)
    }

    /// Explains a refused command that pins `bytes`. `passed` is the locked-memory limit, if they
    /// would pass it.
    pub(crate) fn pinning(
        operation: &'static str,
        errno: Errno,
        bytes: usize,
        passed: Option<u64>,
    ) -> Self {
        match (errno, passed) {
            (Errno::ENOMEM, Some(limit)) | (Errno::EPERM, Some(limit @ 0)) => Self::LockedMemory {
                operation,
                bytes: bytes as u64,
                limit,
            },
            (Errno::EFAULT, _) => {
                let advice = " (the memory must be mapped, writable and allowed to be pinned)";
                Self::advised(operation, errno, advice)
            }
            _ => Self::kernel(operation, errno),
        }
    }

    /// `passed` is as for [`pinning`](Self::pinning).
    pub(crate) fn provider(
        operation: &'static str,
        error: ProviderError,
        passed: Option<u64>,
    ) -> Self {
        match error {
            ProviderError::Kernel(errno) => Self::kernel(operation, errno),
            ProviderError::Pinning { errno, bytes } => {
                Self::pinning(operation, errno, bytes, passed)
            }
            ProviderError::Limit { what, asked, limit } => Self::OutOfRange {
                what,
                asked,
                least: 0,
                most: limit,
            },
            ProviderError::Unreachable(reason) => Self::Unreachable { reason },
            ProviderError::Unsupported(_)
            | ProviderError::KernelTooOld(_)
            | ProviderError::Unexpected(_) => Self::Unsupported {
                operation,
                reason: error.to_string(),
            },
        }
    }

    fn advised(operation: &'static str, errno: Errno, advice: &'static str) -> Self {
        Self::System {
            operation,
            error: errno.into(),
            advice,
        }
    }
}
