//! The client's end.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use super::handshake::at_either_end;
use super::wire::Wire;
use super::{Bound, DEFAULT_TIMEOUT, Established, Handshake, no_address, resolve};
use crate::types::error::{Error, Result};
use crate::types::state::{CanConnect, Receives, Reset};
use crate::types::transport::{Connected, Reliable};
use crate::verbs::qp::{QueuePair, Retries};

const CONNECT: &str = "connect to the server";

/// A server that has been reached, and waits for [`establish`](Self::establish). See the
/// [module](super)'s example.
#[derive(Debug)]
#[must_use = "there is no RDMA connection until `establish`"]
pub struct Outgoing(Handshake);

/// Reaches a [`Listener`](super::Listener) over TCP, allowing 10 seconds for each answer.
///
/// # Errors
/// The name does not resolve, [nothing listens](Error::NoListener) there, or the machine
/// [does not answer](Error::TimedOut).
pub fn connect(address: impl ToSocketAddrs) -> Result<Outgoing> {
    connect_timeout(address, DEFAULT_TIMEOUT)
}

/// As [`connect`], allowing `timeout` to reach each address that a name has, and again for the
/// server's answer. `Duration::MAX` is for ever.
///
/// # Errors
/// As for [`connect`].
pub fn connect_timeout(address: impl ToSocketAddrs, timeout: Duration) -> Result<Outgoing> {
    let mut dialled = Err(no_address());
    for address in resolve(address)? {
        let stream = match timeout {
            Duration::ZERO => Err(ErrorKind::TimedOut.into()),
            _ => TcpStream::connect_timeout(&address, timeout),
        };
        dialled = Handshake::dialled(stream, address, timeout);
        if dialled.is_ok() {
            break;
        }
    }
    dialled.map(Outgoing)
}

impl Outgoing {
    at_either_end!();
}

impl Handshake {
    /// Starts a client's exchange, or explains why its TCP connection failed.
    pub(crate) fn dialled(
        stream: io::Result<TcpStream>,
        address: SocketAddr,
        timeout: Duration,
    ) -> Result<Self> {
        let stream = stream.map_err(|error| match error.kind() {
            ErrorKind::ConnectionRefused => Error::NoListener { address },
            ErrorKind::TimedOut => Error::TimedOut {
                operation: CONNECT,
                timeout,
            },
            ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable => Error::Unreachable {
                reason: format!("{address}: {error} (check the address and the routes)"),
            },
            _ => Error::system(CONNECT, error),
        })?;
        Ok(Self::new(Wire::new(stream, address)?, None, timeout))
    }
}
