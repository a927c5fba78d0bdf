//! Where TCP clients wait until their whole request has arrived.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rdma_sys::Errno;
use socket2::SockRef;

use super::frame::{Frame, malformed};
use super::handshake;
use super::wire::Wire;
use crate::connect::throttle::{RETRY_DELAY, Throttle, is_shortage};
use crate::connect::{ACCEPT, Handshake, LISTEN, port_in_use, privileged_port};
use crate::types::error::{Error, Result};
use crate::types::trace::event;

/// How many clients can be part-way through a request.
const MAX_PENDING: usize = 256;
/// How long such a client keeps its place while others wait for one.
const GRACE: Duration = Duration::from_secs(1);
/// With the above, a flood of silent clients delays a real one by at most 5 seconds.
const BACKLOG: i32 = 1024;

#[derive(Debug)]
pub(in crate::connect) struct Listener {
    pub address: SocketAddr,
    /// It also watches every pending client.
    pub throttle: Throttle,
    socket: TcpListener,
    /// Oldest first, each with the time at which it came.
    pending: VecDeque<(Wire, Instant)>,
}

impl Listener {
    pub fn bind(address: SocketAddr) -> Result<Self> {
        let bind = || {
            let socket = TcpListener::bind(address)?;
            socket.set_nonblocking(true)?;
            SockRef::from(&socket).listen(BACKLOG)?;
            io::Result::Ok(Self {
                address: socket.local_addr()?,
                throttle: Throttle::new(socket.as_fd())?,
                pending: VecDeque::new(),
                socket,
            })
        };
        bind().map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => port_in_use(),
            ErrorKind::PermissionDenied if address.port() < 1024 => privileged_port(address),
            ErrorKind::AddrNotAvailable | ErrorKind::InvalidInput => {
                let reason = format!(
                    "no interface of this machine has the address {} (`ip address` lists them; \
                     0.0.0.0 and :: stand for them all)",
                    address.ip()
                );
                Error::invalid(LISTEN, reason)
            }
            _ => Error::system(LISTEN, error),
        })
    }

    pub fn advance(&mut self, now: Instant, timeout: Duration) -> Result<Option<Handshake>> {
        self.throttle.ready.clear();
        let mut place = 0;
        while place < self.pending.len() {
            let before = self.pending.len();
            if let Some(request) = self.read_request(place, now, timeout) {
                return Ok(Some(request));
            }
            place += usize::from(self.pending.len() == before);
        }
        // Bounded, so that a stream of garbled clients cannot keep the caller here.
        for _ in 0..MAX_PENDING {
            let Some((socket, address)) = self.accept(now)? else {
                return Ok(None);
            };
            if self.add_pending(socket, address, now)
                && let Some(request) = self.read_request(self.pending.len() - 1, now, timeout)
            {
                return Ok(Some(request));
            }
        }
        self.throttle.ready.wake();
        Ok(None)
    }

    /// When the oldest client must leave, or another may be let in.
    pub fn deadline(&self, timeout: Duration) -> Option<Instant> {
        let oldest = self.pending.front();
        let overdue = oldest.and_then(|(_, since)| since.checked_add(timeout));
        overdue.into_iter().chain(self.throttle.retry_at).min()
    }

    /// Reads from one client, which leaves unless it has more to send and time to do so.
    fn read_request(&mut self, place: usize, now: Instant, timeout: Duration) -> Option<Handshake> {
        let (wire, since) = &mut self.pending[place];
        let complaint = match wire.receive() {
            Ok(Some(Frame::Request(request))) => {
                return Some(handshake(
                    self.remove_pending(place),
                    Some(request),
                    timeout,
                ));
            }
            Ok(None) if now - *since < timeout => return None,
            Ok(None) => format!("no request came within {timeout:?}"),
            Ok(Some(_)) => malformed("it must start with a request").to_string(),
            Err(error) => error.to_string(),
        };
        send_away(&self.remove_pending(place), &complaint);
        None
    }

    /// The next client in the kernel's backlog, if there is room for it.
    fn accept(&mut self, now: Instant) -> Result<Option<(TcpStream, SocketAddr)>> {
        if self.pending.len() == MAX_PENDING && !self.make_room(now, self.pending[0].1 + GRACE) {
            return Ok(None);
        }
        loop {
            let client = match self.socket.accept().map_err(Errno::from) {
                Ok(client) => Some(client),
                Err(Errno::EAGAIN) => None,
                Err(errno) if is_the_clients_own(errno) => continue,
                // Clients that say nothing must not keep the last descriptors.
                Err(errno) if is_shortage(errno) => {
                    let was_running = self.throttle.retry_at.is_none();
                    if self.make_room(now, now + RETRY_DELAY) {
                        continue;
                    }
                    if was_running && self.throttle.retry_at.is_some() {
                        let address = self.address;
                        event!(warn, "clients must wait", address = address, cause = errno);
                    }
                    return Ok(None);
                }
                // It cannot happen to a socket that still listens.
                Err(errno) => {
                    let reason = format!("something else has closed its socket: {errno}");
                    return Err(Error::invalid(ACCEPT, reason));
                }
            };
            self.throttle.resume(&self.socket, now);
            return Ok(client);
        }
    }

    /// Sends the oldest client away, if another waits and it has had its time. If another must go on
    /// waiting, the listener pauses until `retry_at`.
    fn make_room(&mut self, now: Instant, retry_at: Instant) -> bool {
        if rdma_sys::wait_readable(self.socket.as_fd(), Some(Duration::ZERO)) == Ok(false) {
            self.throttle.resume(&self.socket, now);
            return false;
        }
        let oldest = self.pending.front();
        if oldest.is_none_or(|(_, since)| now - *since < GRACE) {
            self.throttle.pause(&self.socket, retry_at);
            return false;
        }
        let reason = format!("the server is busy, and no request came within {GRACE:?}");
        send_away(&self.remove_pending(0), &reason);
        true
    }

    fn add_pending(&mut self, socket: TcpStream, address: SocketAddr, now: Instant) -> bool {
        // It fails only if the client has already gone.
        let Ok(wire) = Wire::new(socket, address) else {
            return false;
        };
        if let Err(errno) = self.throttle.ready.watch(wire.stream.as_fd()) {
            send_away(
                &wire,
                &format!("the server cannot watch another client: {errno}"),
            );
            return false;
        }
        self.pending.push_back((wire, now));
        true
    }

    fn remove_pending(&mut self, place: usize) -> Wire {
        let (wire, _) = self.pending.remove(place).expect("a client is there");
        self.throttle.ready.unwatch(wire.stream.as_fd());
        wire
    }
}

fn send_away(wire: &Wire, reason: &str) {
    wire.give_up(reason);
    event!(info, "sent a client away", peer = wire.peer, cause = reason);
}

/// Linux's `accept` also reports what went wrong with a connection that it then discards.
fn is_the_clients_own(errno: Errno) -> bool {
    use libc::*;
    matches!(
        errno.0,
        ECONNABORTED | ECONNRESET | ETIMEDOUT | EPROTO | ENOPROTOOPT | EOPNOTSUPP | ENONET
    ) || matches!(errno.0, ENETDOWN | ENETUNREACH | EHOSTDOWN | EHOSTUNREACH)
}
