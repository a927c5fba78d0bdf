//! The exchange at one end.
//!
//! ```text
//! client                     server
//!    | -- request ------------> |   the server moves to RTS
//!    | <-------------- reply -- |   the client moves to RTS, and may send
//!    | -- confirmation -------> |   the server may send
//! ```

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdma_sys::Errno;
use rdma_sys::abi::qp_state;
use rdma_sys::cm::{Event, Greeting, Id};

use super::route::{Route, check_mtu};
use super::trouble::{refused, rejected, unreachable, within};
use super::{Bound, Established, MAX_ACCEPT_DATA, MAX_REJECT_DATA, MAX_REQUEST_DATA, Peer};
use crate::types::error::{Error, Refused, Result};
use crate::types::state::{CanConnect, Receives, Reset};
use crate::types::transport::Rc;
use crate::types::util::Deadline;
use crate::verbs::qp::{AnyQueuePair, QueuePair, Retries, Stage};

const ESTABLISH: &str = "establish the connection";

#[derive(Debug)]
pub(super) struct Handshake {
    pub id: Arc<Id>,
    pub route: Route,
    /// The peer's: a server has it from the start, and a client once the reply has come.
    pub greeting: Option<Greeting>,
    pub timeout: Duration,
}

impl Handshake {
    pub fn init<R: Receives>(&self, qp: QueuePair<Rc, Reset, R>) -> Bound<R> {
        match self.route.local_address(qp.protection_domain().device()) {
            Ok(local) => qp.init(&local),
            Err(error) => Err(Refused::new(error, qp)),
        }
    }

    pub fn run<S: CanConnect, R: Receives>(
        mut self,
        qp: QueuePair<Rc, S, R>,
        data: &[u8],
        retries: Retries,
    ) -> Established<S, R> {
        let mut qp = AnyQueuePair::from(qp);
        match self.exchange(&mut qp, data, retries) {
            Ok(peer) => Ok((qp.into_typed().expect("it reached RTS from `S`"), peer)),
            Err(error) => {
                self.give_up(&error);
                Err(Refused::new(error, qp.into_reset()))
            }
        }
    }

    fn exchange<R: Receives>(
        &mut self,
        qp: &mut AnyQueuePair<Rc, R>,
        data: &[u8],
        retries: Retries,
    ) -> Result<Peer> {
        let is_server = self.greeting.is_some();
        let limit = match is_server {
            true => MAX_ACCEPT_DATA,
            false => MAX_REQUEST_DATA,
        };
        within(limit, data)?;
        if qp.stage() == Stage::Reset {
            qp.init(&self.route.local_address(qp.protection_domain().device())?)?;
        }
        self.route.check(&qp.core.link(ESTABLISH)?.origin)?;
        let offer = qp.core.offer(self.greeting.as_ref(), retries, data)?;
        let mut peer = Peer::new(self.id.clone(), self.route.peer)?;

        if is_server {
            peer.data = self.join(qp, retries)?;
            self.id.accept(&offer).map_err(overtaken)?;
            // The confirmation can be lost, and the client then use the connection and leave.
            if self.wait()? == Event::Disconnected {
                peer.mark_gone();
            }
        } else {
            self.find_path(qp)?;
            let sent = self.id.connect(&offer);
            sent.map_err(|errno| unreachable(ESTABLISH, self.route.peer, errno))?;
            if let Event::Response(greeting) = self.wait()? {
                self.greeting = Some(greeting);
            }
            peer.data = self.join(qp, retries)?;
            self.id.confirm().map_err(overtaken)?;
        }
        qp.core.keep(self.id.clone())?;
        Ok(peer)
    }

    /// This waits for the queue pair, because the path depends on its traffic class.
    fn find_path<R: Receives>(&self, qp: &AnyQueuePair<Rc, R>) -> Result<()> {
        let origin = &qp.core.link(ESTABLISH)?.origin;
        let no_path = |errno| unreachable(ESTABLISH, self.route.peer, errno);
        if origin.traffic_class != 0 {
            let set = self.id.set_traffic_class(origin.traffic_class);
            set.map_err(no_path)?;
        }
        let started = self.id.resolve_route(kernel_timeout(self.timeout));
        started.map_err(no_path)?;
        self.wait()?;
        check_mtu(origin, self.id.route().map_err(no_path)?.ib_route[0].mtu).map(drop)
    }

    /// Moves the queue pair to RTS, and gives the peer's data.
    fn join<R: Receives>(&self, qp: &mut AnyQueuePair<Rc, R>, retries: Retries) -> Result<Vec<u8>> {
        let operation = ESTABLISH;
        let greeting = self.greeting.as_ref();
        let greeting = greeting.ok_or(Error::Disconnected { operation })?;
        let attributes = |state| self.id.attributes(state).map_err(overtaken);
        let (receive, send) = (attributes(qp_state::RTR)?, attributes(qp_state::RTS)?);
        let mtu = check_mtu(&qp.core.link(ESTABLISH)?.origin, receive.path_mtu)?;
        qp.core.follow(&[receive, send], mtu, greeting, retries)?;
        Ok(greeting.data.clone())
    }

    fn wait(&self) -> Result<Event> {
        next_step(&self.id, ESTABLISH, self.route.peer, self.timeout)
    }

    pub fn reject(&self, reason: &[u8]) -> Result<()> {
        let operation = "reject the client";
        let sent = self.id.reject(within(MAX_REJECT_DATA, reason)?);
        sent.map_err(|errno| match errno {
            Errno::EINVAL => Error::Disconnected { operation },
            _ => refused(operation, errno),
        })
    }

    /// Tells the peer why, if it has been heard from. Otherwise the id's drop withdraws the request.
    fn give_up(&self, error: &Error) {
        if self.greeting.is_some() {
            let words = format!("it failed at its end: {error}");
            // The remedy is for this end's user, and would not fit.
            let words = words.split(" (").next().unwrap_or_default();
            let _ = self.reject(&words.as_bytes()[..words.floor_char_boundary(MAX_REJECT_DATA)]);
        }
    }
}

/// The kernel answers `EINVAL` to a step of a handshake that the peer has withdrawn from.
fn overtaken(errno: Errno) -> Error {
    let operation = ESTABLISH;
    match errno {
        Errno::EINVAL => Error::Disconnected { operation },
        _ => refused(operation, errno),
    }
}

/// In milliseconds, and a little longer than `timeout`, so that the caller's own runs out first.
pub(super) fn kernel_timeout(timeout: Duration) -> u32 {
    let millis = timeout.saturating_add(Duration::from_secs(1)).as_millis();
    millis.min(i32::MAX as u128) as u32
}

/// Waits for the answer to the step that was last started. An answer that ends it is an error.
pub(super) fn next_step(
    id: &Id,
    operation: &'static str,
    peer: SocketAddr,
    timeout: Duration,
) -> Result<Event> {
    let (start, deadline) = (Instant::now(), Deadline::after(timeout));
    let failed = |errno| refused(operation, errno);
    loop {
        return match id.event().map_err(failed)? {
            None if deadline.has_passed() => Err(Error::TimedOut { operation, timeout }),
            None => {
                rdma_sys::wait_readable(id.as_fd(), deadline.left()).map_err(failed)?;
                continue;
            }
            Some(Event::Other) => continue,
            // The kernel has limits of its own.
            Some(Event::Failed(Errno::ETIMEDOUT)) => Err(Error::TimedOut {
                operation,
                timeout: timeout.min(Duration::from_secs(start.elapsed().as_secs() + 1)),
            }),
            Some(Event::Failed(errno)) => Err(unreachable(operation, peer, errno)),
            Some(Event::Rejected { reason, data }) => Err(rejected(operation, peer, reason, data)),
            Some(Event::DeviceRemoved) => Err(Error::DeviceGone { operation }),
            Some(event) => Ok(event),
        };
    }
}

/// The methods that [`Outgoing`](super::Outgoing) and [`Incoming`](super::Incoming) share.
macro_rules! at_either_end {
    ($alias:literal, $limit:literal) => {
        /// The other end's address.
        #[doc(alias = "rdma_get_peer_addr")]
        pub fn peer_addr(&self) -> std::net::SocketAddr {
            self.0.route.peer
        }

        /// The device that reaches the peer. The queue pair must be on a
        /// [`Device`](crate::Device) of this name.
        pub fn device_name(&self) -> &str {
            &self.0.route.device
        }

        /// The [port](crate::Device::port) of that device that reaches the peer.
        pub fn port_number(&self) -> u8 {
            self.0.route.port
        }

        /// Binds a queue pair to the port and the partition that reach the peer, so that receives
        /// can be posted before the peer can send. To fix the MTU or set a traffic class, call
        /// [`QueuePair::init`] instead, with an address on that port.
        ///
        /// # Errors
        /// The queue pair is on another device, or on a software one. The error holds it.
        pub fn init<R: Receives>(
            &self,
            qp: QueuePair<Rc, Reset, R>,
        ) -> Bound<R> {
            self.0.init(qp)
        }

        /// Connects the queue pair, with the smaller of the two ends' read depths, and gives the
        /// peer `data`. When it returns, the peer is ready to receive. A queue pair that is still
        /// in Reset goes through [`init`](Self::init) first.
        ///
        /// # Errors
        /// [Nothing listens](crate::Error::NoListener) at the server's address; the peer
        /// [rejects](crate::Error::Rejected) the connection,
        /// [does not answer](crate::Error::TimedOut) or [leaves](crate::Error::Disconnected); `data`
        #[doc = concat!("is [longer](crate::Error::DataTooLong) than [`", $limit, "`](super::", $limit, ");")]
        /// the device [is removed](crate::Error::DeviceGone); or the queue pair's device, port or
        /// MTU is not the route's. The error holds the queue pair, which has been reset: its
        /// receives arrive as cancelled.
        #[doc(alias = $alias)]
        pub fn establish<S: CanConnect, R: Receives>(
            self,
            qp: QueuePair<Rc, S, R>,
            data: &[u8],
        ) -> Established<S, R> {
            self.0.run(qp, data, Retries::default())
        }

        /// As [`establish`](Self::establish), with retry settings of your own. A peer that uses
        /// librdmacm takes on their retry counts; this library keeps its own.
        ///
        /// # Errors
        /// Also if a setting is out of range.
        pub fn establish_with<S: CanConnect, R: Receives>(
            self,
            qp: QueuePair<Rc, S, R>,
            data: &[u8],
            retries: Retries,
        ) -> Established<S, R> {
            self.0.run(qp, data, retries)
        }
    };
}
pub(super) use at_either_end;
