//! A request between its start and its completion.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::connection::Ticket;
use crate::{Buffers, Completion, Refused};

/// A request that has been [started](super::Connection::start). Awaiting it gives what
/// [`post`](super::Connection::post) gives; dropping it lets the request run to its end.
///
/// ```
/// # use rdma::{Buffer, RemoteSlice, SendRequest, WriteRequest, rights::WriteOnly, tokio::Connection};
/// /// Both are on the wire at once, and the bytes land before the word of them.
/// async fn publish(to: &Connection, page: Buffer, at: RemoteSlice<WriteOnly>) -> rdma::Result<()> {
///     let written = to.start(WriteRequest::new(page, at)).await?;
///     to.send(b"done").await?;
///     written.await?;
///     Ok(())
/// }
/// ```
#[must_use = "the request has only started: await this, or drop it and await `close`"]
pub struct InFlight(pub(super) Ticket);

impl Future for InFlight {
    type Output = Result<Completion, Refused<Buffers>>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll(context.waker())
    }
}

impl fmt::Debug for InFlight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InFlight").finish_non_exhaustive()
    }
}
