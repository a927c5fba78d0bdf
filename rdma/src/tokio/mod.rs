//! Connections for async programs, on the tokio runtime. This needs the feature `tokio`.
//!
//! A [`Reactor`] takes a completion queue and a [`Pool`](crate::Pool). It keeps the receive queues
//! of its [`Connection`]s filled from the pool, and wakes whichever future a completion is for. It
//! sleeps on completion events, so idle connections cost no CPU.
//!
//! ```
//! use rdma::tokio::{Listener, Reactor, connect};
//! use rdma::{Device, RecvCaps, SendCaps, transport::Rc};
//!
//! # tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
//! let device = Device::open("sim:mlx5")?;
//! let pd = device.protection_domain()?;
//! let reactor = Reactor::new(device.completion_queue(256)?, &pd.pool(128, 1024)?)?;
//! let queues = pd.queue_pair::<Rc>().send(&reactor, SendCaps::default()).recv(&reactor, RecvCaps::default());
//! let mut listener = Listener::bind("127.0.0.1:0").await?;
//! let address = listener.local_addr();
//!
//! let server = async {
//!     let incoming = listener.accept().await?;
//!     let (connection, _client) = incoming.establish(&reactor, queues.create()?, b"").await?;
//!     let message = connection.recv().await?;
//!     connection.send(message.into_buffer()).await?;
//!     rdma::Result::<()>::Ok(())
//! };
//! let client = async {
//!     let outgoing = connect(address).await?;
//!     let (connection, _server) = outgoing.establish(&reactor, queues.create()?, b"").await?;
//!     connection.send(b"echo").await?;
//!     connection.recv().await
//! };
//! let ((), echo) = tokio::try_join!(server, client)?;
//! assert_eq!(&echo[..], b"echo");
//! # rdma::Result::<()>::Ok(()) })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The exchange is that of [`net`](crate::net), so either end can be a blocking program. A queue pair
//! that was connected some other way is [adopted](Reactor::adopt).
//!
//! Import from this crate by name: with `use rdma::*`, this module would hide the `tokio` crate.
//!
//! # Dropping a future
//!
//! | Future | When it is dropped |
//! |---|---|
//! | [`recv`](Connection::recv), [`accept`](Listener::accept), [`next_event`], [`take_async`](crate::Pool::take_async) | nothing is lost: the next call gets it |
//! | a request that waits for room | it is never posted, and its buffers are dropped |
//! | a request that was posted | it runs to its end, and its buffers are dropped then |
//! | `establish` | its queue pair is dropped, and the peer is told |
//!
//! A pool's buffer that is dropped returns to its pool. To know whether a request was posted, use
//! [`start`](Connection::start).
//!
//! # When messages are not read
//!
//! | Receive queue | A connection holds at most | Then |
//! |---|---|---|
//! | its own | the queue's depth, posted and unread together | an RC sender waits as its [`Retries`](crate::Retries) allow, and UC messages are lost |
//! | shared | the [reactor's limit](Reactor::with_shared_queue) of unread messages | the connection ends with [`TooManyUnread`](crate::Error::TooManyUnread) |
//!
//! # Panics
//!
//! Like tokio's own sockets, these types panic outside a runtime that has its I/O and time drivers
//! enabled.

pub mod cm;

mod address;
mod attach;
mod connecting;
mod connection;
mod driver;
mod hub;
mod in_flight;
mod message;
mod reactor;
mod readiness;
mod route;
mod tcp;
mod watcher;

use std::panic::resume_unwind;
use std::sync::{Arc, Mutex};

pub use address::ToSocketAddrs;
pub use connection::Connection;
pub use in_flight::InFlight;
pub use message::Message;
pub use reactor::Reactor;
pub use tcp::{Incoming, Listener, Outgoing, connect, connect_timeout};

use self::readiness::Readiness;
use crate::device::{Device, Event};
use crate::types::error::Result;
use crate::types::util::lock;

/// Waits for the device's next [event](Event). Reactors act on events without taking them.
///
/// ```
/// async fn log_events(device: rdma::Device) -> rdma::Result<()> {
///     loop {
///         println!("{:?}", rdma::tokio::next_event(&device).await?);
///     }
/// }
/// ```
///
/// # Errors
/// The device is gone, and its last event has been taken.
#[doc(alias = "ibv_get_async_event")]
pub async fn next_event(device: &Device) -> Result<Event> {
    let events = Readiness::of(device)?;
    loop {
        if let Some(event) = device.wait_event(std::time::Duration::ZERO)? {
            return Ok(event);
        }
        events.changed().await?;
    }
}

/// Runs `work` where it may block. A runtime that is shutting down will not, so then it runs here.
async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let work = Arc::new(Mutex::new(Some(work)));
    let run = move || lock(&work).take().expect("it runs once")();
    match tokio::task::spawn_blocking(run.clone()).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
        Err(_) => run(),
    }
}
