//! Sending and receiving.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::hub::Hub;
use super::route::{End, Route};
use super::{InFlight, Message};
use crate::memory::{Attachable, Attached, Buffer, Buffers, RemoteSlice};
use crate::types::error::{Error, Refused, Result};
use crate::types::rights::{AllowsRead, AllowsWrite, WriteOnly};
use crate::types::state::Rts;
use crate::types::transport::{CanWrite, Connected, Rc, Reliable};
use crate::types::util::lock;
use crate::verbs::qp::{QueuePair, QueuePairId};
use crate::work::completion::{Cause, Completion};
use crate::work::request::local::Local;
use crate::work::request::plan::Signaled;
use crate::work::request::{
    AtomicRequest, ReadRequest, Request, SendRequest, Source, WriteRequest,
};

const POST: &str = "post the request";
const RECEIVE: &str = "receive a message";

/// A connected queue pair, served by a [`Reactor`](super::Reactor). See the [module](super)'s
/// example.
///
/// Its methods take `&self`, so tasks can share it in an `Arc`, with any number of requests in
/// flight. Concurrent requests are posted in any order; [`start`](Self::start) keeps one.
///
/// It ends at its first failed request, when it is [aborted](Self::abort), or when its peer goes.
/// Every future that waits on it then fails with the reason, and so do later ones. Dropping it
/// destroys the queue pair, with whatever is in flight.
pub struct Connection<T: Connected = Rc> {
    shared: Arc<Shared<T>>,
    route: Arc<Route>,
    messages: tokio::sync::Mutex<mpsc::UnboundedReceiver<Completion>>,
    watcher: JoinHandle<()>,
}

pub(super) struct Shared<T: Connected> {
    /// Before the hub, which hands back its buffers when it is dropped.
    pub qp: Mutex<QueuePair<T, Rts>>,
    pub hub: Arc<Hub>,
}

impl<T: Connected> Connection<T> {
    pub(super) fn new(
        shared: Arc<Shared<T>>,
        route: Arc<Route>,
        messages: mpsc::UnboundedReceiver<Completion>,
        watcher: JoinHandle<()>,
    ) -> Self {
        let messages = messages.into();
        Self {
            shared,
            route,
            messages,
            watcher,
        }
    }

    /// Takes the next message. Dropping the future loses none.
    ///
    /// # Errors
    /// The connection has ended, and every message from before that has been taken. A peer that just
    /// left gives [`Disconnected`](Error::Disconnected).
    #[doc(alias = "ibv_post_recv")]
    pub async fn recv(&self) -> Result<Message> {
        let completion = self.messages.lock().await.recv().await;
        let completion = completion.ok_or_else(|| self.route.error(RECEIVE))?;
        self.route.message_was_read();
        let reason = "its receive was not one buffer (post only single buffers before the reactor takes a queue)";
        Message::of(completion).ok_or_else(|| Error::invalid(RECEIVE, reason))
    }

    /// Waits for room in the send queue, posts any kind of request, and waits until it has succeeded.
    /// It is always signalled.
    ///
    /// # Errors
    /// It is [refused](Error::NotPosted), which leaves the connection as it was; it fails; or the
    /// connection has ended. The error holds the buffers, unless the reactor has stopped with the
    /// device still holding them.
    #[doc(alias = "ibv_post_send")]
    pub async fn post<Q: Request<T>>(&self, request: Q) -> Result<Completion, Refused<Buffers>> {
        self.start(request).await?.await
    }

    /// The first half of [`post`](Self::post): it ends as soon as the request is in the send queue,
    /// and if it is dropped sooner, the request never is. Requests run in the order in which they
    /// were started.
    ///
    /// # Errors
    /// It is refused, or the connection has ended. The error holds the buffers.
    pub async fn start<Q: Request<T>>(&self, request: Q) -> Result<InFlight, Refused<Buffers>> {
        let route = &self.route;
        let room = route.room.acquire().await;
        let (mut qp, mut replies) = (lock(&self.shared.qp), lock(&route.replies));
        let (Ok(room), None) = (room, route.end.get()) else {
            let buffers = request.split().1.into_buffers();
            return Err(Refused::new(route.error(POST), buffers));
        };
        qp.post(Signaled(request)).map_err(|error| {
            let kind = error.kind();
            Refused::new(Error::NotPosted { kind }, error.into_buffers())
        })?;
        room.forget();
        let (reply, completion) = oneshot::channel();
        replies.push_back(reply);
        Ok(InFlight::new(completion, route.clone()))
    }

    /// Sends `payload` as one message, and gives its buffers back.
    ///
    /// # Errors
    /// As for [`post`](Self::post).
    pub async fn send<P: Source>(&self, payload: P) -> Result<Buffers, Refused<Buffers>> {
        Ok(self.post(SendRequest::new(payload)).await?.into_buffers())
    }

    /// Copies `payload` to the start of the peer's slice, and gives its buffers back.
    ///
    /// # Errors
    /// As for [`post`](Self::post).
    pub async fn write<P: Source, R: AllowsWrite>(
        &self,
        payload: P,
        to: RemoteSlice<R>,
    ) -> Result<Buffers, Refused<Buffers>>
    where
        T: CanWrite,
    {
        let request = WriteRequest::new(payload, to);
        Ok(self.post(request).await?.into_buffers())
    }

    /// Fills `into` with all of the peer's slice.
    ///
    /// # Errors
    /// As for [`post`](Self::post).
    pub async fn read<R: AllowsRead>(
        &self,
        into: Buffer,
        from: RemoteSlice<R>,
    ) -> Result<Buffer, Refused<Buffers>>
    where
        T: Reliable,
    {
        let completion = self.post(ReadRequest::new(into, from)).await?;
        Ok(completion.into_buffer().expect("it was given one"))
    }

    /// Does a compare-and-swap or a fetch-and-add. It gives what the word held before, and the
    /// request's buffer.
    ///
    /// # Errors
    /// As for [`post`](Self::post).
    pub async fn atomic(
        &self,
        request: AtomicRequest<Buffer>,
    ) -> Result<(u64, Buffer), Refused<Buffers>>
    where
        T: Reliable,
    {
        let completion = self.post(request).await?;
        let result = completion.previous_value().zip(completion.into_buffer());
        Ok(result.expect("it was given a buffer"))
    }

    /// Ends the connection, wakes everything that waits on it, and tells the peer.
    pub fn abort(&self) {
        self.route.end(End::Failed(Cause::Aborted));
    }

    /// Waits until the connection has ended, and says why.
    pub async fn closed(&self) -> Error {
        self.route.end.wait().await.error("use the connection")
    }

    /// As [`closed`](Self::closed), but meanwhile asks the peer's device for an answer after each
    /// `interval`, with a WRITE of no bytes. This finds a dead peer or a broken path with no help
    /// from TCP. A peer that is not this library must allow WRITEs on its queue pair.
    pub async fn keep_alive(&self, interval: Duration) -> Error
    where
        T: Reliable + CanWrite,
    {
        let nowhere = RemoteSlice::<WriteOnly>::from_parts(0, 0, 0).expect("it is in range");
        loop {
            if let Ok(error) = tokio::time::timeout(interval, self.closed()).await {
                return error;
            }
            // A failure ends the connection.
            let _ = self.write((), nowhere).await;
        }
    }

    /// What [events](crate::Event) call its queue pair.
    pub fn id(&self) -> QueuePairId {
        self.route.abort.queue_pair()
    }

    /// As [`QueuePair::attach`].
    ///
    /// # Errors
    /// The region is not registered in the queue pair's protection domain.
    pub fn attach<M: Attachable>(&self, region: &M) -> Result<Attached<M>> {
        lock(&self.shared.qp).attach(region)
    }

    /// As [`QueuePair::detach`].
    ///
    /// # Errors
    /// A request that names it is in flight, or it belongs to another queue pair.
    pub fn detach<M: Attachable>(&self, attached: Attached<M>) -> Result<(), Refused<Attached<M>>> {
        lock(&self.shared.qp).detach(attached)
    }
}

impl<T: Connected> Drop for Connection<T> {
    fn drop(&mut self) {
        self.watcher.abort();
        lock(&self.route.lifeline).take();
        // For requests that are still in flight.
        let _ = self.route.end.set(End::Failed(Cause::Cancelled));
    }
}

impl<T: Connected> fmt::Debug for Connection<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("id", &self.id())
            .field("end", &self.route.end.get())
            .finish_non_exhaustive()
    }
}
