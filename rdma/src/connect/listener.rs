//! A port on which clients ask for connections.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use super::{Handshake, Setup, cm, tcp, try_each};
use crate::types::error::Result;
use crate::types::trace::event;

/// No client and no shortage that passes makes it fail.
#[derive(Debug)]
pub(crate) struct Listener {
    port: Port,
    /// How long a client has for each of its steps.
    pub timeout: Duration,
}

#[derive(Debug)]
enum Port {
    Tcp(tcp::Listener),
    Cm(Box<cm::Listener>),
}

impl Listener {
    pub fn bind(addresses: Vec<SocketAddr>, setup: &Setup) -> Result<Self> {
        let (port, timeout) = match setup {
            Setup::Tcp { timeout } => {
                let port = try_each(addresses, tcp::Listener::bind)?;
                (Port::Tcp(port), *timeout)
            }
            Setup::Cm(options) => {
                let addresses = cm::usable(addresses, |address| options.check_listening(address))?;
                let port = try_each(addresses, |address| cm::Listener::bind(address, options))?;
                (Port::Cm(Box::new(port)), options.timeout)
            }
        };
        let listener = Self { port, timeout };
        event!(debug, "listening", address = listener.local_addr());
        Ok(listener)
    }

    pub fn local_addr(&self) -> SocketAddr {
        match &self.port {
            Port::Tcp(tcp) => tcp.address,
            Port::Cm(cm) => cm.address,
        }
    }

    /// Gives a whole request, if one has arrived. After `None`, call again when the descriptor is
    /// readable, or at the [deadline](Self::deadline).
    pub fn advance(&mut self, now: Instant) -> Result<Option<Handshake>> {
        let request = match &mut self.port {
            Port::Tcp(tcp) => tcp.advance(now, self.timeout)?,
            Port::Cm(cm) => cm.advance(now, self.timeout)?,
        };
        Ok(request.inspect(|request| event!(debug, "heard a request", peer = request.peer_addr())))
    }

    pub fn deadline(&self) -> Option<Instant> {
        match &self.port {
            Port::Tcp(tcp) => tcp.deadline(self.timeout),
            Port::Cm(cm) => cm.throttle.retry_at,
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match &self.port {
            Port::Tcp(tcp) => tcp.throttle.ready.as_fd(),
            Port::Cm(cm) => cm.throttle.ready.as_fd(),
        }
    }
}
