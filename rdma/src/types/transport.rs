//! The three transports, and what each can do.
//!
//! | | SEND | WRITE | READ, atomics | SRQ | Lost packets |
//! |---|---|---|---|---|---|
//! | [`Rc`] | yes | yes | yes | yes | sent again |
//! | [`Uc`] | yes | yes | | | the message is dropped |
//! | [`Ud`] | one packet, to anyone | | | yes | the datagram is dropped |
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
    }
}

/// A transport with exactly one peer: [`Rc`] or [`Uc`].
#[diagnostic::on_unimplemented(
    message = "a `{Self}` queue pair has no fixed peer",
    note = "give each send a destination with `SendRequest::to`"
)]
pub trait Connected: Transport {}

/// A transport that names its peer in each send: [`Ud`].
#[diagnostic::on_unimplemented(
    message = "a `{Self}` queue pair talks only to the peer that it is connected to",
    note = "destinations and Q_Keys are for `Ud`"
)]
pub trait Datagram: Transport {}

/// A transport that carries WRITE: [`Rc`] or [`Uc`].
#[diagnostic::on_unimplemented(
    message = "a `{Self}` queue pair cannot WRITE to a peer's memory",
    note = "WRITE needs a connection: use `Rc` or `Uc`"
)]
pub trait CanWrite: Transport {}

/// A transport whose peer answers: [`Rc`].
#[diagnostic::on_unimplemented(
    message = "a `{Self}` queue pair gets no answers from its peer",
    note = "READ, atomics, the read depth and retry settings need `Rc`"
)]
pub trait Reliable: Transport {}

/// A transport that can use a shared receive queue: [`Rc`] or [`Ud`].
#[diagnostic::on_unimplemented(
    message = "a `{Self}` queue pair cannot use a shared receive queue",
    note = "give it its own with `.recv(..)`, or use `Rc` or `Ud`"
)]
pub trait CanShareReceives: Transport {}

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
    Rc: Connected, CanWrite, Reliable, CanShareReceives;
    /// Unreliable connection: in order, with no acknowledgements.
    #[doc(alias = "IBV_QPT_UC")]
    Uc: Connected, CanWrite;
    /// Unreliable datagram: single packets, to and from any number of peers.
    #[doc(alias = "IBV_QPT_UD")]
    Ud: Datagram, CanShareReceives;
}
