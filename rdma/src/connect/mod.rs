//! Setting up connections by socket address, over TCP or rdma_cm.
//!
//! [`Handshake`] and [`Listener`] never block: they say which descriptor and deadline to wait for,
//! and are told the time. `blocking` drives them for [`net`](crate::net) and [`cm`](crate::cm), and
//! `tokio` does so on a runtime.

pub(crate) mod blocking;
pub(crate) mod cm;
pub(crate) mod methods;
pub(crate) mod tcp;

mod establishing;
mod exchange;
mod handshake;
mod listener;
mod peer;
mod throttle;

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

pub use self::establishing::{Establishing, Progress};
pub(crate) use self::handshake::{Handshake, Step};
pub(crate) use self::listener::Listener;
pub use self::peer::Peer;
pub(crate) use self::throttle::RETRY_DELAY;
use crate::types::error::{Error, Refused, Result};
use crate::types::state::{Init, Reset, Rts, State};
use crate::verbs::qp::QueuePair;

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

const LISTEN: &str = "listen for clients";
const ACCEPT: &str = "accept a client";
const CONNECT: &str = "connect to the server";
const ESTABLISH: &str = "establish the connection";

/// What the connections at the two ends tell each other. The handshake only carries it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms(pub [u8; Terms::BYTES]);

impl Terms {
    /// Their length.
    pub const BYTES: usize = 20;
}

/// What an end says beside its queue pair's address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Introduction {
    /// The user's own.
    pub data: Vec<u8>,
    /// The connection's own.
    pub terms: Option<Terms>,
}

/// What carries a handshake.
#[derive(Clone, Debug)]
pub(crate) enum Setup {
    Tcp { timeout: Duration },
    Cm(cm::Options),
}

impl Setup {
    pub const TCP: Self = Self::Tcp {
        timeout: DEFAULT_TIMEOUT,
    };

    /// Those of a name's addresses that are worth trying. It is an error if that leaves none.
    pub fn servers(&self, addresses: Vec<SocketAddr>) -> Result<Vec<SocketAddr>> {
        match self {
            Self::Tcp { .. } => Ok(addresses),
            Self::Cm(options) => cm::usable(addresses, |address| options.check_server(address)),
        }
    }
}

/// A queue pair in Init, or an error that holds it in Reset.
pub(crate) type Bound<T, R> = Result<QueuePair<T, Init, R>, Refused<QueuePair<T, Reset, R>>>;

/// A connected queue pair and its peer.
pub(crate) type Joined<T, S, R> = (QueuePair<T, Rts<<S as State>::Mtu>, R>, Peer);

/// A value, or an error that holds the queue pair in Reset.
pub(crate) type OrReset<V, T, R> = Result<V, Refused<QueuePair<T, Reset, R>>>;

pub(crate) fn resolve(address: impl ToSocketAddrs) -> Result<Vec<SocketAddr>> {
    Ok(address.to_socket_addrs().map_err(bad_address)?.collect())
}

pub(crate) fn no_address() -> Error {
    bad_address(ErrorKind::NotFound.into())
}

fn bad_address(error: io::Error) -> Error {
    let reason = format!("{error} (give a host and a port, as in \"192.0.2.1:7471\")");
    Error::invalid("resolve the address", reason)
}

/// Tries each address in turn. If none works, the error is the last one's.
fn try_each<T>(
    addresses: Vec<SocketAddr>,
    mut attempt: impl FnMut(SocketAddr) -> Result<T>,
) -> Result<T> {
    let untried = Err(no_address());
    addresses.into_iter().fold(untried, |outcome, address| {
        outcome.or_else(|_| attempt(address))
    })
}

fn within(limit: usize, data: &[u8]) -> Result<&[u8]> {
    match data.len() {
        length if length > limit => Err(Error::DataTooLong { length, limit }),
        _ => Ok(data),
    }
}

fn port_in_use() -> Error {
    Error::InUse {
        operation: LISTEN,
        reason: "the address is in use (stop the other server, or choose another port)",
    }
}

fn privileged_port(address: SocketAddr) -> Error {
    let reason = format!(
        "port {} needs CAP_NET_BIND_SERVICE (choose one from 1024 up)",
        address.port()
    );
    Error::invalid(LISTEN, reason)
}
