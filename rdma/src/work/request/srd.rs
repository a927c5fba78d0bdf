//! SRD's requests, each of which names its peer.

use std::marker::PhantomData;

use rdma_providers::work::{Operation, SrdAction};

use super::local::Local;
use super::plan::{Need, Options, Plan, Split, local_in};
use super::{Registered, Request, Sink, Source};
use crate::memory::RemoteSlice;
use crate::types::rights::{AllowsRead, AllowsWrite};
use crate::types::transport::{Ordered, Srd};
use crate::types::util::Sealed;
use crate::work::completion::Kind;
use crate::work::destination::Destination;

/// A SEND, a WRITE or a READ for an [`Srd`] queue pair. `A` says which.
///
/// Requests take effect and complete **in any order**, even those to one peer. A completion speaks
/// for its own request alone, at both ends: when a WRITE's immediate arrives, that WRITE's bytes are
/// in place, and earlier WRITEs' may not be.
///
/// ```
/// # use rdma::{*, rights::WriteOnly, state::Rts, transport::Srd};
/// /// Each page has an immediate, so that the peer can count them.
/// fn write_pages(
///     qp: &mut QueuePair<Srd, Rts>,
///     pages: Vec<Buffer>,
///     target: RemoteSlice<WriteOnly>,
///     peer: &Destination<Srd>,
/// ) -> Result<()> {
///     for (index, page) in pages.into_iter().enumerate() {
///         let place = target.slice(index * 4096, 4096)?;
///         qp.post(SrdRequest::write(page, place, peer).immediate(index as u32))?;
///     }
///     Ok(())
/// }
/// ```
#[doc(alias = "ibv_wr_set_ud_addr")]
#[derive(Debug)]
#[must_use = "a request does nothing until it is posted"]
pub struct SrdRequest<'d, A, P> {
    local: P,
    peer: &'d Destination<Srd>,
    action: SrdAction,
    /// The remote slice's.
    length: usize,
    token: u64,
    marker: PhantomData<A>,
}

/// Marks an [`SrdRequest`] as a SEND.
#[derive(Debug)]
pub enum SrdSend {}

/// Marks an [`SrdRequest`] as a WRITE.
#[derive(Debug)]
pub enum SrdWrite {}

/// Marks an [`SrdRequest`] as a READ.
#[derive(Debug)]
pub enum SrdRead {}

impl<'d, P: Source> SrdRequest<'d, SrdSend, P> {
    /// Sends all of `payload` to one of the peer's receives. It is one packet, so it holds at most
    /// [`max_message`](crate::QueuePair::max_message) bytes.
    #[inline]
    pub fn send(payload: P, to: &'d Destination<Srd>) -> Self {
        Self::new(payload, to, SrdAction::Send { immediate: None }, usize::MAX)
    }

    /// Adds a number that the receiver's completion will carry. It travels big-endian, so a C peer
    /// reads it with `ntohl`.
    #[inline]
    pub fn immediate(mut self, immediate: u32) -> Self {
        let immediate = Some(immediate);
        self.action = SrdAction::Send { immediate };
        self
    }
}

impl<'d, P: Registered> SrdRequest<'d, SrdWrite, P> {
    /// Copies all of `payload`, which is one piece of memory, to the start of `slice`. The peer must
    /// have made a destination on this device.
    #[inline]
    pub fn write<R: AllowsWrite>(
        payload: P,
        slice: RemoteSlice<R>,
        to: &'d Destination<Srd>,
    ) -> Self {
        let action = SrdAction::Write {
            to: slice.start(),
            immediate: None,
        };
        Self::new(payload, to, action, slice.len())
    }

    /// Uses up one of the peer's receives, to tell it this number once these bytes are in place.
    #[inline]
    pub fn immediate(mut self, number: u32) -> Self {
        if let SrdAction::Write { immediate, .. } = &mut self.action {
            *immediate = Some(number);
        }
        self
    }
}

impl<'d, P: Sink> SrdRequest<'d, SrdRead, P> {
    /// Copies all of `slice` to the start of `into`, which is one piece of memory. The peer must have
    /// made a destination on this device.
    #[inline]
    pub fn read<R: AllowsRead>(into: P, slice: RemoteSlice<R>, from: &'d Destination<Srd>) -> Self {
        let action = SrdAction::Read {
            from: slice.start(),
        };
        Self::new(into, from, action, slice.len())
    }
}

impl<'d, A, P> SrdRequest<'d, A, P> {
    #[inline]
    fn new(local: P, peer: &'d Destination<Srd>, action: SrdAction, length: usize) -> Self {
        Self {
            local,
            peer,
            action,
            length,
            token: 0,
            marker: PhantomData,
        }
    }

    /// Sets the number that its completion will carry. The default is 0.
    #[doc(alias = "wr_id")]
    #[inline]
    pub fn token(mut self, token: u64) -> Self {
        self.token = token;
        self
    }

    /// It never compiles, and the error says why.
    #[doc(hidden)]
    pub fn fenced(self) -> Self
    where
        for<'never> Srd: Ordered,
    {
        self
    }

    /// It never compiles, and the error says why.
    #[doc(hidden)]
    pub fn signaled(self, _: bool) -> Self
    where
        for<'never> Srd: Ordered,
    {
        self
    }
}

impl<A, P> Sealed for SrdRequest<'_, A, P> {}
impl<A, P: Local> Request<Srd> for SrdRequest<'_, A, P> {}

impl<A, P: Local> Split for SrdRequest<'_, A, P> {
    type Local = P;

    #[inline(always)]
    fn plan<'a>(&self) -> Plan<'a>
    where
        Self: 'a,
    {
        let (action, length) = (self.action, self.length);
        let (kind, need) = match action {
            SrdAction::Send { .. } => (Kind::SEND, Need::Source { room: length }),
            SrdAction::Write { .. } => (Kind::WRITE, Need::Source { room: length }),
            SrdAction::Read { .. } => (Kind::READ, Need::Sink { length }),
        };
        let options = Options {
            token: self.token,
            signaled: Some(true),
            ..Options::default()
        };
        let to = self.peer.for_ring();
        Plan {
            domain: self.peer.domain(),
            ..Plan::new(Operation::Srd { to, action }, kind, need, options)
        }
    }

    local_in!(local);
}
