//! The async form of [`cm`](crate::cm): connections that rdma_cm sets up.
//!
//! The steps are those of the [TCP form](super), and give the same [`Connection`](super::Connection).
//!
//! ```no_run
//! use rdma::tokio::{Reactor, cm};
//! use rdma::{RecvCaps, SendCaps, transport::Rc};
//!
//! # async fn client() -> rdma::Result<()> {
//! // A server has `cm::Listener::bind("0.0.0.0:7471").await?.accept().await?` in place of this line.
//! let outgoing = cm::connect("192.0.2.1:7471").await?;
//!
//! let device = outgoing.device()?;
//! let pd = device.protection_domain()?;
//! let reactor = Reactor::new(device.completion_queue(256)?, &pd.pool(128, 1024)?)?;
//! let queues = pd.queue_pair::<Rc>().send(&reactor, SendCaps::default()).recv(&reactor, RecvCaps::default());
//!
//! let (connection, _server) = outgoing.establish(&reactor, queues.create()?, b"").await?;
//! connection.send(b"hello").await?;
//! # Ok(()) }
//! ```
//!
//! # Private data
//!
//! Two of these connections agree on flow control in the last 24 bytes of the private data, which
//! leaves 32 bytes in a request and 172 in its answer. `data` shows zeros in their place. A server
//! uses those bytes only if its client did, and peers such as `rping` ignore them. For a peer that
//! needs them, set [`foreign_peer`](Options).

use std::time::Duration;

use super::attach::{Established, establishing_methods, onto_reactor};
use super::{Reactor, ToSocketAddrs, connecting};
#[doc(no_inline)]
pub use crate::cm::Options;
use crate::connect::methods::{cm_request_methods, listener_methods, route_methods};
use crate::connect::{self, Handshake, Setup};
use crate::types::error::Result;
use crate::types::state::{CanConnect, Receives};
use crate::types::transport::Rc;
use crate::verbs::qp::{QueuePair, Retries};

/// The async form of [`cm::Listener`](crate::cm::Listener).
#[derive(Debug)]
pub struct Listener(connect::Listener);

/// A client's request, to [`establish`](Self::establish) or [`reject`](Self::reject). Dropping it
/// rejects it. If this thread has failed to create a queue or to register memory since the request
/// came, as when `?` drops it, the client is told that error.
///
/// `establish` waits for one more answer from the client, so await it in the connection's own task.
#[derive(Debug)]
#[must_use = "there is no RDMA connection until `establish`"]
pub struct Incoming(Handshake);

/// The way to a server, which hears nothing until [`establish`](Self::establish). See the
/// [module](self)'s example.
#[derive(Debug)]
#[must_use = "there is no RDMA connection until `establish`"]
pub struct Outgoing(Handshake);

/// The async form of [`cm::connect`](crate::cm::connect).
///
/// # Errors
/// As for that.
pub async fn connect(address: impl ToSocketAddrs) -> Result<Outgoing> {
    connect_with(address, &Options::default()).await
}

/// The async form of [`cm::connect_timeout`](crate::cm::connect_timeout).
///
/// # Errors
/// As for that.
pub async fn connect_timeout(address: impl ToSocketAddrs, timeout: Duration) -> Result<Outgoing> {
    connect_with(address, &Options::default().with_timeout(timeout)).await
}

/// The async form of [`cm::connect_with`](crate::cm::connect_with).
///
/// # Errors
/// As for that.
pub async fn connect_with(address: impl ToSocketAddrs, options: &Options) -> Result<Outgoing> {
    let setup = Setup::Cm(options.clone());
    connecting::dial(address, &setup).await.map(Outgoing)
}

impl Listener {
    /// The async form of [`cm::Listener::bind`](crate::cm::Listener::bind).
    ///
    /// # Errors
    /// As for that.
    pub async fn bind(address: impl ToSocketAddrs) -> Result<Self> {
        Self::bind_with(address, &Options::default()).await
    }

    /// As [`bind`](Self::bind), with options.
    ///
    /// # Errors
    /// As for [`bind`](Self::bind).
    pub async fn bind_with(address: impl ToSocketAddrs, options: &Options) -> Result<Self> {
        let setup = Setup::Cm(options.clone());
        connecting::bind(address, &setup).await.map(Self)
    }

    listener_methods!();

    /// Waits for the next request, and for any shortage of descriptors or memory to pass. Dropping
    /// the future loses no request.
    ///
    /// # Errors
    /// As for [`cm::Listener::accept`](crate::cm::Listener::accept).
    pub async fn accept(&mut self) -> Result<Incoming> {
        connecting::accept(&mut self.0).await.map(Incoming)
    }
}

impl Incoming {
    cm_request_methods!();
    route_methods!();
    establishing_methods!(Rc);
}

impl Outgoing {
    route_methods!();
    establishing_methods!(Rc);
}
