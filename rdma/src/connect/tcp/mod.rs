//! A handshake's messages as frames on a TCP stream.

#[doc(hidden)]
pub mod frame;

mod listener;
mod wire;

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use self::frame::{Frame, Greeting, malformed};
pub(super) use self::listener::Listener;
use self::wire::Wire;
use super::exchange::{self, Heard};
use super::{CONNECT, Handshake, Introduction, within};
use crate::device::Device;
use crate::device::address::LocalAddress;
use crate::lifeline::Carrier;
use crate::types::error::{Error, Result};
use crate::types::transport::Connected;
use crate::verbs::qp::{Core, Retries};

/// How many bytes of data a request, its answer or a rejection can carry.
pub const MAX_DATA: usize = 1024;

#[derive(Debug)]
pub(super) struct Exchange {
    wire: Wire,
    is_server: bool,
    /// A server has it from the start, and a client once the answer has come.
    peer_endpoint: Vec<u8>,
    /// A server's, once it has joined.
    own_endpoint: Vec<u8>,
}

/// Starts a client's handshake, or explains why its TCP connection failed.
pub(crate) fn dialled(
    stream: io::Result<TcpStream>,
    address: SocketAddr,
    timeout: Duration,
) -> Result<Handshake> {
    let operation = CONNECT;
    let stream = stream.map_err(|error| match error.kind() {
        ErrorKind::ConnectionRefused => Error::NoListener { address },
        ErrorKind::TimedOut => Error::TimedOut { operation, timeout },
        ErrorKind::HostUnreachable
        | ErrorKind::NetworkUnreachable
        | ErrorKind::AddrNotAvailable
        | ErrorKind::PermissionDenied
        | ErrorKind::InvalidInput => Error::Unreachable {
            reason: format!("{address}: {error} (check the address, the routes and the firewall)"),
        },
        _ => Error::system(operation, error),
    })?;
    Ok(handshake(Wire::new(stream, address)?, None, timeout))
}

fn handshake(wire: Wire, request: Option<Greeting>, timeout: Duration) -> Handshake {
    let (endpoint, request) = request.map(Greeting::into_parts).unzip();
    let exchange = Exchange {
        wire,
        is_server: request.is_some(),
        peer_endpoint: endpoint.unwrap_or_default(),
        own_endpoint: Vec::new(),
    };
    Handshake::new(exchange::Exchange::Tcp(exchange), request, timeout)
}

impl Exchange {
    pub fn peer_addr(&self) -> SocketAddr {
        self.wire.peer
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.wire.local
    }

    pub fn carrier(&self) -> Carrier {
        Carrier::Tcp(self.wire.stream.clone())
    }

    pub fn local_address<T: Connected>(&self, device: &Device) -> Result<LocalAddress> {
        device.check_not_iwarp(super::ESTABLISH)?;
        match self.is_server {
            true => device.local_for_offer(&self.peer_endpoint, T::KIND),
            false => device.local_toward(self.wire.peer.ip()),
        }
    }

    pub fn prepare(&self, qp: &Core, own: &mut Introduction) -> Result<()> {
        qp.domain.device().check_not_iwarp(super::ESTABLISH)?;
        within(MAX_DATA, &own.data).map(drop)
    }

    pub fn request(&self, qp: &Core, own: &Introduction) -> Result<()> {
        let greeting = Greeting::new(qp.address_offer()?, own);
        self.wire.send(&Frame::Request(greeting))
    }

    pub fn join(&mut self, qp: &mut Core, retries: Retries) -> Result<()> {
        match self.is_server {
            true => self.own_endpoint = qp.accept_offer(&self.peer_endpoint)?,
            false => qp.accept_answer(&self.peer_endpoint)?,
        }
        qp.ready_to_send(retries)
    }

    pub fn accept(&self, own: &Introduction) -> Result<()> {
        let greeting = Greeting::new(self.own_endpoint.clone(), own);
        self.wire.send(&Frame::Accept(greeting))
    }

    pub fn confirm(&self) -> Result<()> {
        self.wire.send(&Frame::Ready)
    }

    pub fn receive(&mut self) -> Result<Option<Heard>> {
        match self.wire.receive()? {
            None => Ok(None),
            Some(Frame::Ready) => Ok(Some(Heard::Confirmation)),
            Some(Frame::Accept(greeting)) => {
                let (endpoint, answer) = greeting.into_parts();
                self.peer_endpoint = endpoint;
                Ok(Some(Heard::Answer(answer)))
            }
            Some(Frame::Reject(reason)) => Err(Error::rejected(reason.into_bytes())),
            Some(Frame::Request(_)) => Err(malformed("the peer sent a frame out of turn")),
        }
    }

    pub fn reject(&self, reason: &[u8]) -> Result<()> {
        let reason = String::from_utf8_lossy(reason).into_owned();
        self.wire.send(&Frame::Reject(reason))
    }

    pub fn give_up(&self, reason: &str) {
        self.wire.give_up(reason);
    }
}

impl AsFd for Exchange {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wire.stream.as_fd()
    }
}
