//! A request between its post and its completion.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use super::route::Route;
use crate::memory::Buffers;
use crate::types::error::Refused;
use crate::work::completion::Completion;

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
pub struct InFlight {
    completion: oneshot::Receiver<Completion>,
    route: Arc<Route>,
}

impl InFlight {
    pub(super) fn new(completion: oneshot::Receiver<Completion>, route: Arc<Route>) -> Self {
        Self { completion, route }
    }
}

impl Future for InFlight {
    type Output = Result<Completion, Refused<Buffers>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.completion)
            .poll(context)
            .map(|completion| {
                let buffers = match completion {
                    Ok(completion) if completion.outcome().is_ok() => return Ok(completion),
                    Ok(failed) => failed.into_buffers(),
                    Err(_) => Buffers::new(),
                };
                Err(Refused::new(
                    self.route.error("finish the request"),
                    buffers,
                ))
            })
    }
}

impl fmt::Debug for InFlight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InFlight").finish_non_exhaustive()
    }
}
