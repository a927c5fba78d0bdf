//! The transports, and what each can do.
//!
//! | | SEND | WRITE | READ | Atomics | SRQ | Lost packets |
//! |---|---|---|---|---|---|---|
//! | [`Rc`] | yes | yes | yes | yes | yes | sent again |
//! | [`Uc`] | yes | yes | | | | the message is dropped |
//! | [`Ud`] | one packet, to anyone | | | | yes | the datagram is dropped |
//! | [`Srd`] | one packet, to anyone | yes | yes | | | sent again, in any order |
//!
//! Import these by name: a glob would hide `std::rc::Rc`.

use std::fmt;

use rdma_providers::driver::Transport as Kind;

use crate::types::util::Sealed;

/// One of the markers of this module.
#[doc(alias = "ibv_qp_type")]
pub trait Transport: Identified + Copy + fmt::Debug + Send + Sync + 'static {}

mod private {
    pub(crate) trait Identified: crate::types::util::Sealed {
        const KIND: super::Kind;
        const IS_DATAGRAM: bool = matches!(Self::KIND, super::Kind::Ud);
    }
}
pub(crate) use private::Identified;

pub(crate) fn name_of(kind: Kind) -> &'static str {
    match kind {
        Kind::Rc => "RC",
        Kind::Uc => "UC",
        Kind::Ud => "UD",
        Kind::Srd => "SRD",
    }
}

/// A transport with exactly one peer: [`Rc`] or [`Uc`].
#[diagnostic::on_unimplemented(
    message = "a `{Self}` queue pair has no fixed peer",
    note = "give each send a destination with `SendRequest::to`",
    note = "on `Srd`, post `SrdRequest::send(payload, &destination)`"
)]
pub trait Connected: Transport {}

/// A transport that names its peer in each request: [`Ud`] or [`Srd`].
#[diagnostic::on_unimplemented(
    message = "a `{Self}` queue pair talks only to the peer that it is connected to",
    note = "destinations and Q_Keys are for `Ud` and `Srd`"
)]
pub trait Addressed: Transport {
    /// The transport of its [destinations](crate::Destination), which is its own.
    type Peer: Addressed;
}

impl Addressed for Ud {
    type Peer = Self;
}

impl Addressed for Srd {
    type Peer = Self;
}

/// A transport of unreliable datagrams: [`Ud`].
#[diagnostic::on_unimplemented(
    message = "a `{Self}` queue pair does not send UD datagrams",
    note = "`SendRequest::to` is for `Ud`: leave it out on `Rc` and `Uc`, which have one peer",
    note = "on `Srd`, post `SrdRequest::send(payload, &destination)`"
)]
pub trait Datagram: Addressed<Peer = Ud> {}

/// A transport that carries a [`WriteRequest`](crate::WriteRequest): [`Rc`] or [`Uc`].
#[diagnostic::on_unimplemented(
    message = "a `{Self}` queue pair has no connection to WRITE on",
    note = "use `Rc` or `Uc`",
    note = "on `Srd`, post `SrdRequest::write(payload, slice, &destination)`"
)]
pub trait CanWrite: Transport {}

/// A connection whose peer answers: [`Rc`].
#[diagnostic::on_unimplemented(
    message = "a `{Self}` queue pair has no reliable connection",
    note = "READ, atomics, the read depth and retry settings need `Rc`",
    note = "on `Srd`, READ is `SrdRequest::read(into, slice, &destination)`; in place of an atomic, send a message to the word's owner"
)]
pub trait Reliable: Transport {}

/// A transport that can use a shared receive queue: [`Rc`] or [`Ud`].
#[diagnostic::on_unimplemented(
    message = "a `{Self}` queue pair cannot use a shared receive queue",
    note = "give it its own with `.recv(..)`, or use `Rc` or `Ud`"
)]
pub trait CanShareReceives: Transport {}

/// A transport whose requests complete in the order in which they were posted: all but [`Srd`].
///
/// EFA keeps no order on UD either, and signals every request.
#[diagnostic::on_unimplemented(
    message = "`{Self}` keeps no order, so its requests cannot be fenced or unsignalled",
    note = "each request has a completion of its own: to put one after another, wait for the first one's"
)]
pub trait Ordered: Transport {}

/// Holds when a peer's transport is the queue pair's own, `T`.
#[diagnostic::on_unimplemented(
    message = "a `{T}` queue pair cannot work with a `{Self}` one",
    label = "both must use the same transport"
)]
pub trait SameTransport<T: Transport>: Transport {}

impl<T: Transport> SameTransport<T> for T {}

macro_rules! transports {
    ($($(#[$doc:meta])* $name:ident: $($ability:ident),*;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {}

        impl Sealed for $name {}
        impl Transport for $name {}
        $(impl $ability for $name {})*

        impl Identified for $name {
            const KIND: Kind = Kind::$name;
        }
    )*};
}

transports! {
    /// Reliable connection: in order, exactly once, or an error.
    #[doc(alias = "IBV_QPT_RC")]
    Rc: Ordered, Connected, CanWrite, Reliable, CanShareReceives;
    /// Unreliable connection: in order, with no acknowledgements.
    #[doc(alias = "IBV_QPT_UC")]
    Uc: Ordered, Connected, CanWrite;
    /// Unreliable datagram: single packets, to and from any number of peers.
    #[doc(alias = "IBV_QPT_UD")]
    Ud: Ordered, Datagram, CanShareReceives;
    /// Scalable reliable datagram, on AWS's EFA: exactly once or an error, to and from any number of
    /// peers, and **in any order**. Its requests are [`SrdRequest`](crate::SrdRequest)s.
    #[doc(alias = "EFADV_QP_DRIVER_TYPE_SRD", alias = "efadv_create_qp_ex", alias = "efa")]
    Srd: ;
}
