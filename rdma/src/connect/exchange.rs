//! The messages of a handshake, whatever carries them. Only `join` may block.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};

use super::{Introduction, cm, tcp};
use crate::device::Device;
use crate::device::address::LocalAddress;
use crate::lifeline::Carrier;
use crate::types::error::{Error, Result};
use crate::types::transport::Connected;
use crate::verbs::qp::{Core, Retries};

#[derive(Debug)]
pub(super) enum Exchange {
    Tcp(tcp::Exchange),
    Cm(cm::Exchange),
}

/// What has arrived. A rejection is an error.
pub(super) enum Heard {
    /// The path that `find_path` asked for, or the address that `restart` did.
    Resolved,
    /// The server still has a connection to a queue pair of this number, and is now ending it.
    Stale(Error),
    Answer(Introduction),
    Confirmation,
    /// The peer has hung up a connection that it takes to be established.
    Disconnection,
    /// The kernel has given up on an answer.
    Timeout,
}

macro_rules! either {
    ($exchange:expr, $inner:ident => $action:expr) => {
        match $exchange {
            Exchange::Tcp($inner) => $action,
            Exchange::Cm($inner) => $action,
        }
    };
}

impl Exchange {
    pub fn peer_addr(&self) -> SocketAddr {
        either!(self, inner => inner.peer_addr())
    }

    pub fn local_addr(&self) -> SocketAddr {
        either!(self, inner => inner.local_addr())
    }

    pub fn carrier(&self) -> Carrier {
        either!(self, inner => inner.carrier())
    }

    pub fn local_address<T: Connected>(&self, device: &Device) -> Result<LocalAddress> {
        match self {
            Self::Tcp(tcp) => tcp.local_address::<T>(device),
            Self::Cm(cm) => cm.route.local_address(device),
        }
    }

    /// Refuses what it cannot carry, or a queue pair that it cannot connect, and drops terms that
    /// it must not send.
    pub fn prepare(&self, qp: &Core, own: &mut Introduction) -> Result<()> {
        either!(self, inner => inner.prepare(qp, own))
    }

    /// Says whether the client must wait for [`Heard::Resolved`] before its request.
    pub fn find_path(&self, qp: &Core) -> Result<bool> {
        match self {
            Self::Tcp(_) => Ok(false),
            Self::Cm(cm) => cm.find_path(qp).map(|()| true),
        }
    }

    /// After [`Heard::Stale`]: the client waits for [`Heard::Resolved`], then begins again.
    pub fn restart(&self) -> Result<()> {
        match self {
            Self::Tcp(_) => unreachable!("only rdma_cm remembers queue pairs"),
            Self::Cm(cm) => cm.restart(),
        }
    }

    pub fn request(&mut self, qp: &Core, own: &Introduction, retries: Retries) -> Result<()> {
        match self {
            Self::Tcp(tcp) => tcp.request(qp, own),
            Self::Cm(cm) => cm.request(qp, own, retries),
        }
    }

    /// Moves the queue pair from Init to RTS, once the peer has been heard.
    pub fn join(&mut self, qp: &mut Core, retries: Retries) -> Result<()> {
        either!(self, inner => inner.join(qp, retries))
    }

    pub fn accept(&self, qp: &Core, own: &Introduction, retries: Retries) -> Result<()> {
        match self {
            Self::Tcp(tcp) => tcp.accept(own),
            Self::Cm(cm) => cm.accept(qp, own, retries),
        }
    }

    pub fn confirm(&self) -> Result<()> {
        either!(self, inner => inner.confirm())
    }

    pub fn receive(&mut self) -> Result<Option<Heard>> {
        either!(self, inner => inner.receive())
    }

    pub fn reject(&self, reason: &[u8]) -> Result<()> {
        either!(self, inner => inner.reject(reason))
    }

    /// Tells the peer as much of `reason` as fits, if it is still there to hear.
    pub fn give_up(&self, reason: &str) {
        either!(self, inner => inner.give_up(reason));
    }
}

impl AsFd for Exchange {
    fn as_fd(&self) -> BorrowedFd<'_> {
        either!(self, inner => inner.as_fd())
    }
}
