//! The exchange of [`net`], with its waits on the runtime.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpStream;

use super::address::{ToSocketAddrs, resolve};
use super::readiness::Readiness;
use super::{Connection, Reactor, unblock};
use crate::net::frame::{Frame, within_limit};
use crate::net::{self, DEFAULT_TIMEOUT, Handshake, Peer};
use crate::types::error::{Refused, Result};
use crate::types::state::{CanConnect, Receives, Reset};
use crate::types::transport::{Connected, Reliable};
use crate::verbs::qp::{AnyQueuePair, QueuePair, Retries};

/// A connection and its peer, or an error that holds the queue pair in Reset.
type Established<T, R> = Result<(Connection<T>, Peer), Refused<QueuePair<T, Reset, R>>>;

/// A server that has been reached, and waits for [`establish`](Self::establish). See the
/// [module](super)'s example.
#[derive(Debug)]
#[must_use = "there is no RDMA connection until `establish`"]
pub struct Outgoing(Handshake);

/// A client's request, to [`establish`](Self::establish) or [`reject`](Self::reject).
///
/// `establish` waits for one more answer from the client, so await it in the connection's own task.
#[derive(Debug)]
#[must_use = "there is no RDMA connection until `establish`"]
pub struct Incoming(pub(super) Handshake);

/// The async form of [`net::connect`].
///
/// # Errors
/// The name does not resolve, [nothing listens](crate::Error::NoListener) there, or the machine
/// [does not answer](crate::Error::TimedOut).
pub async fn connect(address: impl ToSocketAddrs) -> Result<Outgoing> {
    connect_timeout(address, DEFAULT_TIMEOUT).await
}

/// The async form of [`net::connect_timeout`].
///
/// # Errors
/// As for [`connect`].
pub async fn connect_timeout(address: impl ToSocketAddrs, timeout: Duration) -> Result<Outgoing> {
    let mut dialled = Err(net::no_address());
    for address in resolve(address).await? {
        let stream = match tokio::time::timeout(timeout, TcpStream::connect(address)).await {
            Ok(stream) => stream.and_then(TcpStream::into_std),
            Err(_) => Err(ErrorKind::TimedOut.into()),
        };
        dialled = Handshake::dialled(stream, address, timeout);
        if dialled.is_ok() {
            break;
        }
    }
    dialled.map(Outgoing)
}

macro_rules! at_either_end {
    () => {
        /// The other end of the TCP stream.
        pub fn peer_addr(&self) -> SocketAddr {
            self.0.peer_addr()
        }

        /// Connects one of `reactor`'s queue pairs, and gives the peer `data`. Its receives are
        /// posted before the peer can send. A queue pair in Reset gets the local address that best
        /// reaches the peer; [`init`](QueuePair::init) it first to choose your own.
        ///
        /// # Errors
        /// Those of [`net::Outgoing::establish`] and [`Reactor::adopt`]. The error holds the queue
        /// pair, which has been reset.
        pub async fn establish<T: Connected, S: CanConnect, R: Receives>(
            self,
            reactor: &Reactor,
            qp: QueuePair<T, S, R>,
            data: &[u8],
        ) -> Established<T, R> {
            run(self.0, reactor, qp.into(), data, Retries::default()).await
        }

        /// As [`establish`](Self::establish), with retry settings of your own. With no limit on RNR
        /// retries, a sender waits for a slow reader as it would on TCP.
        ///
        /// # Errors
        /// Also if a setting is out of range.
        pub async fn establish_with<T: Connected + Reliable, S: CanConnect, R: Receives>(
            self,
            reactor: &Reactor,
            qp: QueuePair<T, S, R>,
            data: &[u8],
            retries: Retries,
        ) -> Established<T, R> {
            run(self.0, reactor, qp.into(), data, retries).await
        }
    };
}

impl Outgoing {
    at_either_end!();
}

impl Incoming {
    /// What the client gave to its `establish`.
    pub fn data(&self) -> &[u8] {
        self.0.data()
    }

    /// As [`net::Incoming::reject`]. It never waits.
    ///
    /// # Errors
    /// `reason` is too long, or the client has left.
    pub fn reject(self, reason: &str) -> Result<()> {
        self.0.reject(reason)
    }

    at_either_end!();
}

async fn run<T: Connected, R: Receives>(
    handshake: Handshake,
    reactor: &Reactor,
    mut qp: AnyQueuePair<T, R>,
    data: &[u8],
    retries: Retries,
) -> Established<T, R> {
    let (data, its_reactor) = (within_limit(data).map(<[u8]>::to_vec), reactor.clone());
    let (mut handshake, mut qp, begun) = unblock(move || {
        let begun = data.and_then(|data| {
            handshake.bind(&mut qp)?;
            its_reactor.prepare(&mut qp)?;
            handshake.begin(&mut qp, &data, retries)
        });
        (handshake, qp, begun)
    })
    .await;
    let answer = match begun {
        Ok(()) => answer(&mut handshake).await,
        Err(error) => Err(error),
    };
    let (handshake, qp, peer) = unblock(move || {
        let peer = answer.and_then(|answer| handshake.finish(&mut qp, answer, retries));
        (handshake, qp, peer)
    })
    .await;
    let (error, qp) = match peer {
        Ok(peer) => match reactor.connection(qp) {
            Ok(connection) => return Ok((connection, peer)),
            Err(refused) => refused.into_parts(),
        },
        Err(error) => (error, qp),
    };
    Err(handshake.fail(qp, error))
}

async fn answer(handshake: &mut Handshake) -> Result<Frame> {
    let (stream, timeout) = (Readiness::of_stream(handshake.stream())?, handshake.timeout);
    let answer = async {
        loop {
            if let Some(answer) = handshake.answer()? {
                return Ok(answer);
            }
            stream.changed().await?;
        }
    };
    let answer = tokio::time::timeout(timeout, answer).await;
    answer.unwrap_or_else(|_| Err(handshake.timed_out()))
}
