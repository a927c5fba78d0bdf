//! Where clients wait until their whole request has arrived. Nothing here blocks.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rdma_sys::Waker;
use socket2::SockRef;

use super::frame::{Frame, malformed};
use super::wire::Wire;
use super::{DEFAULT_TIMEOUT, Handshake};
use crate::types::error::{Error, Result};

pub(crate) const ACCEPT: &str = "accept a client";

const SEATS: usize = 256;
/// How long a client keeps its seat while others wait for one.
const GRACE: Duration = Duration::from_secs(1);
/// With the above, a flood of silent clients delays a real one by at most 5 seconds.
const BACKLOG: i32 = 1024;

#[derive(Debug)]
pub(crate) struct Lobby {
    pub address: SocketAddr,
    pub timeout: Duration,
    listener: TcpListener,
    /// Oldest first.
    seated: VecDeque<(Wire, Instant)>,
    /// Watches every seated client, and the listener while it is admitting.
    ready: Waker,
    is_admitting: bool,
}

impl Lobby {
    pub fn bind(addresses: &[SocketAddr]) -> Result<Self> {
        let bind = || {
            let listener = TcpListener::bind(addresses)?;
            listener.set_nonblocking(true)?;
            SockRef::from(&listener).listen(BACKLOG)?;
            io::Result::Ok(Self {
                address: listener.local_addr()?,
                timeout: DEFAULT_TIMEOUT,
                seated: VecDeque::new(),
                ready: Waker::new(listener.as_fd())?,
                is_admitting: true,
                listener,
            })
        };
        let operation = "listen for clients";
        bind().map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => Error::InUse {
                operation,
                reason: "the address is in use (stop the other server, or choose another port)",
            },
            _ => Error::system(operation, error),
        })
    }

    /// Does what can be done now. After `None`, call again when this is readable, or after
    /// [`patience`](Self::patience).
    pub fn advance(&mut self) -> Result<Option<Handshake>> {
        self.ready.clear();
        let mut place = 0;
        while place < self.seated.len() {
            let before = self.seated.len();
            if let Some(request) = self.hear(place) {
                return Ok(Some(request));
            }
            place += usize::from(self.seated.len() == before);
        }
        // Bounded, so that a stream of garbled clients cannot keep the caller here.
        for _ in 0..SEATS {
            if !self.admit()? {
                return Ok(None);
            }
            if let Some(request) = self.hear(self.seated.len() - 1) {
                return Ok(Some(request));
            }
        }
        self.ready.wake();
        Ok(None)
    }

    /// How long until the oldest client must leave, or may be made to.
    pub fn patience(&self) -> Duration {
        let limit = match self.is_admitting {
            true => self.timeout,
            false => self.timeout.min(GRACE),
        };
        let left = |(_, since): &(_, Instant)| limit.saturating_sub(since.elapsed());
        self.seated.front().map_or(Duration::MAX, left)
    }

    /// Reads from one client, which leaves unless it has more to send and time to do so.
    fn hear(&mut self, place: usize) -> Option<Handshake> {
        let (wire, since) = &mut self.seated[place];
        let complaint = match wire.receive() {
            Ok(Some(Frame::Request(request))) => {
                let wire = self.unseat(place);
                return Some(Handshake::new(wire, Some(request), self.timeout));
            }
            Ok(None) if since.elapsed() < self.timeout => return None,
            Ok(None) => format!("no request came within {:?}", self.timeout),
            Ok(Some(_)) => malformed("it must start with a request").to_string(),
            Err(error) => error.to_string(),
        };
        self.unseat(place).give_up(complaint);
        None
    }

    fn unseat(&mut self, place: usize) -> Wire {
        let (wire, _) = self.seated.remove(place).expect("the seat is taken");
        self.ready.unwatch(wire.stream.as_fd());
        wire
    }

    /// Seats one more client, if one waits and there is room. An error leaves it waiting.
    fn admit(&mut self) -> Result<bool> {
        let failed = |error| Error::system(ACCEPT, error);
        if self.seated.len() == SEATS && !self.make_way().map_err(failed)? {
            return Ok(false);
        }
        self.set_admitting(true).map_err(failed)?;
        loop {
            match self.listener.accept() {
                Ok((stream, address)) => {
                    if self.seat(stream, address).is_some() {
                        return Ok(true);
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                Err(error) if is_the_clients_own(&error) => {}
                // Clients that say nothing must not use up the last descriptors.
                Err(error) if self.seated.is_empty() => return Err(failed(error)),
                Err(_) if self.make_way().map_err(failed)? => {}
                Err(_) => return Ok(false),
            }
        }
    }

    fn seat(&mut self, stream: TcpStream, address: SocketAddr) -> Option<()> {
        let wire = Wire::new(stream, address).ok()?;
        self.ready.watch(wire.stream.as_fd()).ok()?;
        self.seated.push_back((wire, Instant::now()));
        Some(())
    }

    /// Sends the oldest client away if another waits and it has had its time.
    fn make_way(&mut self) -> io::Result<bool> {
        let is_due = self.seated[0].1.elapsed() >= GRACE;
        self.set_admitting(is_due)?;
        if !is_due || !rdma_sys::wait_readable(self.listener.as_fd(), Some(Duration::ZERO))? {
            return Ok(false);
        }
        let reason = format!("the server is busy, and no request came within {GRACE:?}");
        self.unseat(0).give_up(reason);
        Ok(true)
    }

    fn set_admitting(&mut self, is_admitting: bool) -> io::Result<()> {
        match (self.is_admitting, is_admitting) {
            (false, true) => self.ready.watch(self.listener.as_fd())?,
            (true, false) => self.ready.unwatch(self.listener.as_fd()),
            _ => {}
        }
        self.is_admitting = is_admitting;
        Ok(())
    }
}

/// Linux's `accept` also reports what went wrong with a connection that it then discards.
fn is_the_clients_own(error: &io::Error) -> bool {
    use libc::*;
    matches!(
        error.raw_os_error(),
        Some(ECONNABORTED | EPROTO | ENOPROTOOPT | EOPNOTSUPP | ENONET)
            | Some(ENETDOWN | ENETUNREACH | EHOSTDOWN | EHOSTUNREACH)
    )
}

impl AsFd for Lobby {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ready.as_fd()
    }
}
