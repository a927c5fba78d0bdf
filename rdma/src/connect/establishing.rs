//! A handshake with its queue pair, for an event loop or a thread to advance.

use std::fmt;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Instant;

use super::{Handshake, Joined, OrReset, Peer, Step};
use crate::types::error::Result;
use crate::types::state::{CanConnect, OwnRq, Receives, Reset};
use crate::types::transport::Connected;
use crate::verbs::qp::{AnyQueuePair, QueuePair, Retries};

/// How far a step that never blocks has come.
#[derive(Debug)]
#[must_use = "dropping a pending step cancels it"]
pub enum Progress<P, D> {
    /// Advance it again when its descriptor is readable, or at its deadline.
    Pending(P),
    /// It has finished.
    Done(D),
}

/// A connection on its way to being established, for an event loop of your own. Dropping it drops
/// the queue pair and tells the peer.
///
/// Call [`advance`](Self::advance) when the descriptor is readable or the
/// [deadline](Self::deadline) has come; a call at any other time is harmless. The descriptor stays
/// the same, and may be watched by level or by edge. It outlives this value, so take it out of the
/// event loop when this is done, and watch the [`Peer`] instead.
///
/// ```
/// use std::{os::fd::{AsFd, BorrowedFd}, time::Instant};
///
/// use rdma::cm::{Incoming, Progress};
/// use rdma::{QueuePair, state::{Reset, Rts}, transport::Rc};
///
/// fn serve(
///     incoming: Incoming,
///     qp: QueuePair<Rc, Reset>,
///     wait: impl Fn(BorrowedFd<'_>, Option<Instant>),
/// ) -> rdma::Result<QueuePair<Rc, Rts>> {
///     let mut establishing = incoming.start(qp, b"")?;
///     loop {
///         establishing = match establishing.advance()? {
///             Progress::Pending(establishing) => establishing,
///             Progress::Done((qp, _peer)) => return Ok(qp),
///         };
///         wait(establishing.as_fd(), establishing.deadline());
///     }
/// }
/// ```
#[must_use = "nothing happens until `advance`"]
pub struct Establishing<T: Connected, S: CanConnect = Reset, R: Receives = OwnRq> {
    handshake: Box<Handshake>,
    qp: AnyQueuePair<T, R>,
    deadline: Option<Instant>,
    marker: PhantomData<S>,
}

impl<T: Connected, S: CanConnect, R: Receives> Establishing<T, S, R> {
    pub(crate) fn start(
        mut handshake: Handshake,
        qp: QueuePair<T, S, R>,
        data: &[u8],
        retries: Retries,
    ) -> OrReset<Self, T, R> {
        let mut qp = AnyQueuePair::from(qp);
        let bound = handshake.bind(&mut qp);
        match bound.and_then(|()| handshake.begin(&qp, data, None, retries)) {
            Ok(()) => Ok(Self {
                handshake: Box::new(handshake),
                qp,
                deadline: Some(Instant::now()),
                marker: PhantomData,
            }),
            Err(error) => Err(handshake.fail(qp, error)),
        }
    }

    /// When to call [`advance`](Self::advance) even if the descriptor is not readable. Before the
    /// first call that is at once. `None` is never.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Does all that can be done without waiting for the peer.
    ///
    /// One call moves the queue pair to RTS. On RoCE the kernel then needs the peer's link address,
    /// and takes up to a second if it has to ask a peer that does not answer.
    ///
    /// # Errors
    /// Those of `establish`. The error holds the queue pair, which has been reset.
    pub fn advance(mut self) -> OrReset<Progress<Self, Joined<T, S, R>>, T, R> {
        match self.step() {
            Ok(None) => Ok(Progress::Pending(self)),
            Ok(Some(peer)) => {
                let qp = self.qp.into_typed().expect("it reached RTS from `S`");
                Ok(Progress::Done((qp, peer)))
            }
            Err(error) => Err(self.handshake.fail(self.qp, error)),
        }
    }

    fn step(&mut self) -> Result<Option<Peer>> {
        loop {
            match self.handshake.advance(&mut self.qp, Instant::now())? {
                Step::Join => self.handshake.join(&mut self.qp)?,
                Step::Done(peer, _) => return Ok(Some(peer)),
                Step::Wait => {
                    self.deadline = self.handshake.deadline();
                    return Ok(None);
                }
            }
        }
    }
}

impl<T: Connected, S: CanConnect, R: Receives> AsFd for Establishing<T, S, R> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handshake.as_fd()
    }
}

impl<T: Connected, S: CanConnect, R: Receives> AsRawFd for Establishing<T, S, R> {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl<T: Connected, S: CanConnect, R: Receives> fmt::Debug for Establishing<T, S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Establishing")
            .field("peer", &self.handshake.peer_addr())
            .field("queue_pair", &self.qp)
            .finish_non_exhaustive()
    }
}
