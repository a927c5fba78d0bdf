//! The server's end.

use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::AsFd;
use std::time::Duration;

use super::handshake::at_either_end;
use super::lobby::ACCEPT;
use super::{Bound, Established, Handshake, Lobby, resolve};
use crate::types::error::{Error, Result};
use crate::types::state::{CanConnect, Receives, Reset};
use crate::types::transport::{Connected, Reliable};
use crate::types::util::Deadline;
use crate::verbs::qp::{QueuePair, Retries};

/// A TCP port on which clients ask for connections. See the [module](super)'s example.
///
/// It reads from many clients at once and yields only whole requests, so one that is slow, silent
/// or garbled delays nobody and causes no error. At most 256 can be part-way through a request;
/// when more wait, the oldest makes way once it has had a second.
#[derive(Debug)]
pub struct Listener(Lobby);

/// A client's request, to [`establish`](Self::establish) or [`reject`](Self::reject).
///
/// `establish` waits for one more answer from the client, for up to the listener's
/// [timeout](Listener::set_timeout). A server that must not wait on any one client calls it on the
/// connection's own thread.
#[derive(Debug)]
#[must_use = "there is no RDMA connection until `establish`"]
pub struct Incoming(Handshake);

impl Listener {
    /// Listens at `address`. Port 0 asks for any free one.
    ///
    /// # Errors
    /// The name does not resolve, or the address is in use or not this machine's.
    pub fn bind(address: impl ToSocketAddrs) -> Result<Self> {
        Lobby::bind(&resolve(address)?).map(Self)
    }

    /// Where it listens.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.address
    }

    /// Sets how long a client has to make its request, and again to confirm the connection. The
    /// default is 10 seconds.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.0.timeout = timeout;
    }

    /// Waits for the next request.
    ///
    /// # Errors
    /// The process is out of descriptors or memory. The listener can be used again.
    pub fn accept(&mut self) -> Result<Incoming> {
        loop {
            if let Some(incoming) = self.accept_timeout(Duration::MAX)? {
                return Ok(incoming);
            }
        }
    }

    /// As [`accept`](Self::accept), but gives `None` after `timeout`.
    ///
    /// # Errors
    /// As for [`accept`](Self::accept).
    pub fn accept_timeout(&mut self, timeout: Duration) -> Result<Option<Incoming>> {
        let deadline = Deadline::after(timeout);
        loop {
            let request = self.0.advance()?;
            if request.is_some() || deadline.has_passed() {
                return Ok(request.map(Incoming));
            }
            let nap = self.0.patience().min(deadline.left().unwrap_or(timeout));
            rdma_sys::wait_readable(self.0.as_fd(), Some(nap))
                .map_err(|errno| Error::system(ACCEPT, errno))?;
        }
    }
}

impl Incoming {
    /// What the client gave to its `establish`.
    pub fn data(&self) -> &[u8] {
        self.0.data()
    }

    /// Turns the client down. Its error is [`Rejected`](Error::Rejected), with `reason`.
    ///
    /// # Errors
    /// `reason` is longer than [`MAX_DATA`](super::MAX_DATA), or the client has left. It gets no
    /// connection in either case.
    pub fn reject(self, reason: &str) -> Result<()> {
        self.0.reject(reason)
    }

    at_either_end!();
}
