//! The async form of [`net`](crate::net).

use std::time::Duration;

use super::attach::{Established, establishing_methods, onto_reactor};
use super::{Reactor, ToSocketAddrs, connecting};
use crate::connect::methods::{listener_methods, tcp_request_methods};
use crate::connect::{self, Handshake, Setup};
use crate::types::error::Result;
use crate::types::state::{CanConnect, Receives};
use crate::types::transport::{Connected, Reliable};
use crate::verbs::qp::{QueuePair, Retries};

/// The async form of [`net::Listener`](crate::net::Listener), with the same limits. See the
/// [module](super)'s example.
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

/// A server that has been reached, and waits for [`establish`](Self::establish). See the
/// [module](super)'s example.
#[derive(Debug)]
#[must_use = "there is no RDMA connection until `establish`"]
pub struct Outgoing(Handshake);

/// The async form of [`net::connect`](crate::net::connect).
///
/// # Errors
/// The name does not resolve, [nothing listens](crate::Error::NoListener) there, or the machine
/// [does not answer](crate::Error::TimedOut).
pub async fn connect(address: impl ToSocketAddrs) -> Result<Outgoing> {
    connecting::dial(address, &Setup::TCP).await.map(Outgoing)
}

/// The async form of [`net::connect_timeout`](crate::net::connect_timeout).
///
/// # Errors
/// As for [`connect()`].
pub async fn connect_timeout(address: impl ToSocketAddrs, timeout: Duration) -> Result<Outgoing> {
    let setup = Setup::Tcp { timeout };
    connecting::dial(address, &setup).await.map(Outgoing)
}

impl Listener {
    /// Listens at `address`. Port 0 asks for any free one.
    ///
    /// # Errors
    /// The name does not resolve, or the address is in use or not this machine's.
    pub async fn bind(address: impl ToSocketAddrs) -> Result<Self> {
        connecting::bind(address, &Setup::TCP).await.map(Self)
    }

    listener_methods!();

    /// Waits for the next request, and for any shortage of descriptors or memory to pass. Dropping
    /// the future loses no request.
    ///
    /// # Errors
    /// As for [`net::Listener::accept`](crate::net::Listener::accept).
    pub async fn accept(&mut self) -> Result<Incoming> {
        connecting::accept(&mut self.0).await.map(Incoming)
    }
}

impl Incoming {
    tcp_request_methods!();
    establishing_methods!(T: Connected, Reliable);
}

impl Outgoing {
    establishing_methods!(T: Connected, Reliable);
}
