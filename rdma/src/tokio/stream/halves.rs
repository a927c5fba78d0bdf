//! A byte stream's two directions.

use std::fmt;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop::poll_proceed;

use super::resources::Resources;
use crate::connection::{Handle, Place};
use crate::types::error::{Error, Result};

/// The stream closes when both halves have let go of this.
pub(super) struct Shared {
    pub handle: Handle,
    pub local_addr: SocketAddr,
    pub peer_addr: SocketAddr,
    pub _resources: Arc<Resources>,
}

/// The reading half of a [split](super::RdmaStream::into_split) stream.
pub struct OwnedReadHalf {
    pub(super) shared: Arc<Shared>,
    place: Place,
}

/// The writing half of a [split](super::RdmaStream::into_split) stream. Dropping it shuts that
/// direction down.
pub struct OwnedWriteHalf {
    shared: Arc<Shared>,
    place: Place,
}

pub(super) fn halves(shared: Shared) -> (OwnedReadHalf, OwnedWriteHalf) {
    let shared = Arc::new(shared);
    let reader = OwnedReadHalf {
        shared: shared.clone(),
        place: Place::default(),
    };
    let place = Place::default();
    (reader, OwnedWriteHalf { shared, place })
}

/// Polls within the task's budget, so that a busy stream lets other tasks run.
fn cooperate<T>(
    context: &mut Context<'_>,
    poll: impl FnOnce(&std::task::Waker) -> Poll<Result<T>>,
) -> Poll<io::Result<T>> {
    let budget = ready!(poll_proceed(context));
    let result = ready!(poll(context.waker()));
    budget.made_progress();
    Poll::Ready(result.map_err(|error| match error {
        // To a reader this is the end of the stream, so only a writer gets here with it.
        Error::Disconnected { .. } => io::Error::new(io::ErrorKind::BrokenPipe, error),
        error => error.into(),
    }))
}

impl AsyncRead for OwnedReadHalf {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { shared, place } = self.get_mut();
        if into.remaining() == 0 {
            return Poll::Ready(Ok(()));
        }
        let take = |bytes: &[u8]| {
            let fitting = bytes.len().min(into.remaining());
            into.put_slice(&bytes[..fitting]);
            fitting
        };
        cooperate(context, |waker| shared.handle.poll_read(place, waker, take))
    }
}

impl AsyncWrite for OwnedWriteHalf {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { shared, place } = self.get_mut();
        cooperate(context, |waker| {
            shared.handle.poll_write(place, waker, slices)
        })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { shared, place } = self.get_mut();
        cooperate(context, |waker| shared.handle.poll_flush(place, waker))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.shared.handle.finish_writing();
        self.poll_flush(context)
    }
}

impl Drop for OwnedWriteHalf {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.shared.handle.abort();
        } else if Arc::strong_count(&self.shared) > 1 {
            self.shared.handle.finish_writing();
        }
    }
}

macro_rules! in_each_half {
    ($($half:ident),*) => {$(
        impl $half {
            /// As [`RdmaStream::peer_addr`](super::RdmaStream::peer_addr).
            pub fn peer_addr(&self) -> SocketAddr {
                self.shared.peer_addr
            }

            /// As [`RdmaStream::local_addr`](super::RdmaStream::local_addr).
            pub fn local_addr(&self) -> SocketAddr {
                self.shared.local_addr
            }

            /// As [`RdmaStream::abort`](super::RdmaStream::abort), for both directions.
            pub fn abort(&self) {
                self.shared.handle.abort();
            }
        }

        impl fmt::Debug for $half {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($half)).field(&self.peer_addr()).finish()
            }
        }
    )*};
}

in_each_half!(OwnedReadHalf, OwnedWriteHalf);
