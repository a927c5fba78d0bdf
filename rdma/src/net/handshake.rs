//! The exchange at one end: a first step, one frame from the peer, then a last step.
//!
//! Only the wait in the middle differs between the blocking and the async form.

use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use super::frame::{Frame, Greeting, malformed};
use super::wire::{EXCHANGE, Wire};
use super::{Bound, Established, Peer};
use crate::device::Device;
use crate::device::address::LocalAddress;
use crate::types::error::{Error, Refused, Result};
use crate::types::state::{CanConnect, Receives, Reset};
use crate::types::transport::Connected;
use crate::types::util::Deadline;
use crate::verbs::qp::{AnyQueuePair, Lifeline, QueuePair, Retries, Stage};

#[derive(Debug)]
pub(crate) struct Handshake {
    wire: Wire,
    /// The client's, at the server.
    request: Option<Greeting>,
    pub timeout: Duration,
}

impl Handshake {
    pub(super) fn new(wire: Wire, request: Option<Greeting>, timeout: Duration) -> Self {
        Self {
            wire,
            request,
            timeout,
        }
    }

    pub fn peer_addr(&self) -> SocketAddr {
        self.wire.peer
    }

    pub fn stream(&self) -> &Arc<TcpStream> {
        &self.wire.stream
    }

    /// What the client sent with its request.
    pub fn data(&self) -> &[u8] {
        self.request.as_ref().map_or(&[], |request| &request.data)
    }

    pub fn reject(self, reason: &str) -> Result<()> {
        self.wire.send(&Frame::Reject(reason.to_owned()))
    }

    pub fn init<T: Connected, R: Receives>(&self, qp: QueuePair<T, Reset, R>) -> Bound<T, R> {
        match self.local_address::<T>(qp.protection_domain().device()) {
            Ok(local) => qp.init(&local),
            Err(error) => Err(Refused::new(error, qp)),
        }
    }

    fn local_address<T: Connected>(&self, device: &Device) -> Result<LocalAddress> {
        match &self.request {
            Some(request) => device.local_for_offer(&request.endpoint, T::KIND),
            None => device.local_toward(self.wire.peer.ip()),
        }
    }

    /// Moves it to Init, unless the user has.
    pub fn bind<T: Connected, R: Receives>(&self, qp: &mut AnyQueuePair<T, R>) -> Result<()> {
        if qp.stage() == Stage::Init {
            return Ok(());
        }
        qp.init(&self.local_address::<T>(qp.protection_domain().device())?)
    }

    /// Everything before the wait. On RoCE it may block for a second.
    pub fn begin<T: Connected, R: Receives>(
        &self,
        qp: &mut AnyQueuePair<T, R>,
        data: &[u8],
        retries: Retries,
    ) -> Result<()> {
        self.bind(qp)?;
        let greeting = |endpoint| Greeting {
            endpoint,
            data: data.to_vec(),
        };
        match &self.request {
            None => self
                .wire
                .send(&Frame::Request(greeting(qp.core.address_offer()?))),
            Some(request) => {
                let answer = qp.core.accept_offer(&request.endpoint)?;
                qp.core.ready_to_send(retries)?;
                self.wire.send(&Frame::Accept(greeting(answer)))
            }
        }
    }

    /// The peer's answer, if all of it has arrived.
    pub fn answer(&mut self) -> Result<Option<Frame>> {
        self.wire.receive()
    }

    pub fn timed_out(&self) -> Error {
        Error::TimedOut {
            operation: EXCHANGE,
            timeout: self.timeout,
        }
    }

    /// Everything after the wait. On RoCE it may block for a second.
    pub fn finish<T: Connected, R: Receives>(
        &mut self,
        qp: &mut AnyQueuePair<T, R>,
        answer: Frame,
        retries: Retries,
    ) -> Result<Peer> {
        let greeting = match (self.request.take(), answer) {
            (_, Frame::Reject(reason)) => return Err(Error::rejected(reason.into_bytes())),
            (Some(request), Frame::Ready) => request,
            (None, Frame::Accept(greeting)) => {
                qp.core.accept_answer(&greeting.endpoint)?;
                qp.core.ready_to_send(retries)?;
                self.wire.send(&Frame::Ready)?;
                greeting
            }
            _ => return Err(malformed("the peer sent a frame out of turn")),
        };
        qp.core.lifeline = Some(Lifeline::new(self.stream().clone()));
        Ok(Peer::new(&self.wire, greeting.data))
    }

    /// Tells the peer of a failure, and hands the queue pair back.
    pub fn fail<T: Connected, R: Receives>(
        self,
        qp: AnyQueuePair<T, R>,
        error: Error,
    ) -> Refused<QueuePair<T, Reset, R>> {
        self.wire.give_up(format!("it failed at its end: {error}"));
        Refused::new(error, qp.into_reset())
    }

    /// The whole of it, blocking.
    pub(super) fn run<T: Connected, S: CanConnect, R: Receives>(
        mut self,
        qp: QueuePair<T, S, R>,
        data: &[u8],
        retries: Retries,
    ) -> Established<T, S, R> {
        let mut qp = AnyQueuePair::from(qp);
        let peer = super::frame::within_limit(data)
            .and_then(|data| self.begin(&mut qp, data, retries))
            .and_then(|()| self.wait_for_answer())
            .and_then(|answer| self.finish(&mut qp, answer, retries));
        match peer {
            Ok(peer) => Ok((qp.into_typed().expect("it reached RTS from `S`"), peer)),
            Err(error) => Err(self.fail(qp, error)),
        }
    }

    fn wait_for_answer(&mut self) -> Result<Frame> {
        let deadline = Deadline::after(self.timeout);
        loop {
            match self.answer()? {
                Some(answer) => return Ok(answer),
                None if deadline.has_passed() => return Err(self.timed_out()),
                None => rdma_sys::wait_readable(self.stream().as_fd(), deadline.left())
                    .map_err(|errno| Error::system(EXCHANGE, errno))?,
            };
        }
    }
}

/// The methods that [`Outgoing`](super::Outgoing) and [`Incoming`](super::Incoming) share.
macro_rules! at_either_end {
    () => {
        /// The other end of the TCP stream.
        pub fn peer_addr(&self) -> std::net::SocketAddr {
            self.0.peer_addr()
        }

        /// Binds a queue pair to the local address that best reaches the peer, so that receives can
        /// be posted before the peer can send. To choose the port, the GID, the MTU or the traffic
        /// class yourself, call [`QueuePair::init`] instead.
        ///
        /// # Errors
        /// No port is active and has an address. The error holds the queue pair.
        pub fn init<T: Connected, R: Receives>(&self, qp: QueuePair<T, Reset, R>) -> Bound<T, R> {
            self.0.init(qp)
        }

        /// Connects the queue pair, with the smaller of the two ends' MTUs and read depths, and
        /// gives the peer `data`. When it returns, the peer is ready to receive. A queue pair that
        /// is still in Reset goes through [`init`](Self::init) first.
        ///
        /// # Errors
        /// The peer [rejects](crate::Error::Rejected) the connection,
        /// [does not answer](crate::Error::TimedOut), [leaves](crate::Error::Disconnected) or speaks
        /// [another version](crate::Error::ProtocolVersion); `data` is
        /// [longer](crate::Error::DataTooLong) than [`MAX_DATA`](super::MAX_DATA); or the queue pairs
        /// do not suit each other. The error holds the queue pair, which has been reset: its
        /// receives arrive as cancelled.
        pub fn establish<T: Connected, S: CanConnect, R: Receives>(
            self,
            qp: QueuePair<T, S, R>,
            data: &[u8],
        ) -> Established<T, S, R> {
            self.0.run(qp, data, Retries::default())
        }

        /// As [`establish`](Self::establish), with retry settings of your own.
        ///
        /// # Errors
        /// Also if a setting is out of range.
        pub fn establish_with<T: Connected + Reliable, S: CanConnect, R: Receives>(
            self,
            qp: QueuePair<T, S, R>,
            data: &[u8],
            retries: Retries,
        ) -> Established<T, S, R> {
            self.0.run(qp, data, retries)
        }
    };
}
pub(super) use at_either_end;
