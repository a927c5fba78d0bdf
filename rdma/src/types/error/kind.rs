//! Errors sorted by what a program can do about them.

use std::io;

use super::{Error, PostErrorKind};

/// What sort of [`Error`] one is. Unlike the error, it can be copied, compared and counted.
///
/// ```
/// use rdma::{Device, ErrorKind};
///
/// let error = Device::open("sim:mlx5")?.port(9).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::NotFound);
/// # Ok::<(), rdma::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no such device or port.
    NotFound,
    /// The device cannot be opened.
    DeviceUnavailable,
    /// The device was unplugged or has failed for good.
    DeviceGone,
    /// The port is down or has no address, or no path leads to the peer.
    Unreachable,
    /// The arguments are wrong, or do not suit the queue pair's state. Trying again will not help.
    InvalidInput,
    /// Bytes or text do not encode what they should.
    InvalidData,
    /// The two ends disagree on the MTU or the protocol.
    Incompatible,
    /// A queue is full, or memory, descriptors or the device's objects have run out.
    Exhausted,
    /// Something is still in use.
    InUse,
    /// The device lacks a feature.
    Unsupported,
    /// Nothing listens there, or the peer turned the connection down.
    ConnectionRefused,
    /// The connection has been closed, by the peer or by this end.
    Disconnected,
    /// The peer left without closing the connection.
    ConnectionLost,
    /// The peer did not do its part in time.
    TimedOut,
    /// A request or its queue pair failed. The error holds the [`Cause`](crate::Cause).
    Failed,
    /// None of the above. A later release may give such an error a kind of its own.
    Other,
}

impl Error {
    /// What sort of error it is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::UnknownDevice { .. } | Self::NoDevice { .. } | Self::NoSuchPort { .. } => {
                ErrorKind::NotFound
            }
            Self::DeviceUnavailable { .. } => ErrorKind::DeviceUnavailable,
            Self::DeviceGone { .. } => ErrorKind::DeviceGone,
            Self::PortDown { .. } | Self::NoAddress { .. } | Self::Unreachable { .. } => {
                ErrorKind::Unreachable
            }
            Self::NotPosted { kind } => match kind {
                PostErrorKind::QueueFull { .. } => ErrorKind::Exhausted,
                PostErrorKind::AtomicsUnsupported
                | PostErrorKind::ImmediateUnsupported
                | PostErrorKind::FenceUnsupported => ErrorKind::Unsupported,
                _ => ErrorKind::InvalidInput,
            },
            Self::MtuAbovePort { .. }
            | Self::OutOfRange { .. }
            | Self::OutOfBounds { .. }
            | Self::WrongState { .. }
            | Self::Invalid { .. }
            | Self::DataTooLong { .. } => ErrorKind::InvalidInput,
            Self::Malformed { .. } => ErrorKind::InvalidData,
            Self::MtuMismatch { .. } | Self::ProtocolVersion { .. } => ErrorKind::Incompatible,
            Self::LockedMemory { .. }
            | Self::OutOfMemory { .. }
            | Self::CompletionQueueTooSmall { .. }
            | Self::TooManyUnread { .. } => ErrorKind::Exhausted,
            Self::InUse { .. } => ErrorKind::InUse,
            Self::Unsupported { .. } => ErrorKind::Unsupported,
            Self::NoListener { .. } | Self::Rejected { .. } => ErrorKind::ConnectionRefused,
            Self::Disconnected { .. } | Self::Closed { .. } => ErrorKind::Disconnected,
            Self::ConnectionLost { .. } => ErrorKind::ConnectionLost,
            Self::TimedOut { .. } => ErrorKind::TimedOut,
            Self::QueuePairFailed { .. } | Self::RequestFailed { .. } => ErrorKind::Failed,
            Self::System { error, .. } => system_kind(error),
        }
    }
}

fn system_kind(error: &io::Error) -> ErrorKind {
    match error.raw_os_error() {
        Some(libc::ENOMEM | libc::ENOSPC | libc::ENOBUFS | libc::EMFILE | libc::ENFILE) => {
            ErrorKind::Exhausted
        }
        Some(libc::EADDRINUSE | libc::EBUSY) => ErrorKind::InUse,
        Some(libc::EINVAL | libc::EADDRNOTAVAIL) => ErrorKind::InvalidInput,
        Some(libc::EHOSTUNREACH | libc::ENETUNREACH | libc::ENETDOWN) => ErrorKind::Unreachable,
        Some(libc::ECONNRESET | libc::EPIPE) => ErrorKind::Disconnected,
        _ => ErrorKind::Other,
    }
}

#[cfg(test)]
mod tests {
    use rdma_sys::Errno;

    use super::*;

    #[test]
    fn the_kernels_refusals_are_sorted_by_their_number() {
        for (errno, kind) in [
            (Errno::EIO, ErrorKind::DeviceGone),
            (Errno::EOPNOTSUPP, ErrorKind::Unsupported),
            (Errno::EMFILE, ErrorKind::Exhausted),
            (Errno::EBUSY, ErrorKind::InUse),
            (Errno::EPROTO, ErrorKind::Other),
        ] {
            assert_eq!(Error::kernel("test", errno).kind(), kind, "{errno:?}");
        }
    }

    #[test]
    fn a_full_queue_is_told_from_a_wrong_request() {
        let kind = |kind| Error::NotPosted { kind }.kind();
        let full = PostErrorKind::QueueFull { depth: 1 };
        assert_eq!(kind(full), ErrorKind::Exhausted);
        assert_eq!(kind(PostErrorKind::ForeignMemory), ErrorKind::InvalidInput);
    }
}
