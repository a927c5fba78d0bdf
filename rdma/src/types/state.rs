//! A queue pair's states, and where its receives come from, as types.
//!
//! ```text
//! Reset --init--> Init --ready_to_receive--> Rtr --ready_to_send--> Rts
//!   ^               \_________________________|______________________/
//!   |                                  into_errored
//!   +------------- reset (from any) ------- Errored
//! ```
//!
//! The type records the last state that was asked for. The device can also enter the error state by
//! itself; see [`QueuePair::failure`](crate::QueuePair::failure).
//!
//! The traits let a helper accept every state that allows an operation:
//!
//! ```
//! use rdma::state::CanReceive;
//! use rdma::transport::Rc;
//!
//! fn refill<S: CanReceive>(qp: &mut rdma::QueuePair<Rc, S>, pool: &rdma::Pool) {
//!     while let Some(buffer) = pool.take() {
//!         if qp.post_recv(buffer, 0).is_err() {
//!             break;
//!         }
//!     }
//! }
//! ```

use std::fmt;
use std::marker::PhantomData;

use crate::types::mtu::{Mtu, Negotiated};
use crate::types::stage::Stage;
use crate::types::util::Sealed;

/// One of the states of this module.
#[doc(alias = "ibv_qp_state")]
pub trait State: Sealed + fmt::Debug + Send + Sync + 'static {
    /// How the path MTU is chosen. [`Negotiated`] in the states that have none.
    type Mtu: Mtu;
    /// The same state as a value.
    const STAGE: Stage;
}

/// Just created, or reset. Nothing can be posted.
#[derive(Debug)]
pub enum Reset {}

/// Bound to a port. Receives can be posted, but none arrives yet.
#[derive(Debug)]
pub struct Init<M: Mtu = Negotiated>(PhantomData<M>);

/// Ready to receive.
#[derive(Debug)]
pub struct Rtr<M: Mtu = Negotiated>(PhantomData<M>);

/// Ready to send, and to receive.
#[derive(Debug)]
pub struct Rts<M: Mtu = Negotiated>(PhantomData<M>);

/// Stopped. Whatever was outstanding completes as flushed.
#[derive(Debug)]
pub enum Errored {}

macro_rules! states {
    ($($name:ident $(<$m:ident>)? as $mtu:ty: $($gate:ident),*;)*) => {$(
        states!(@each [$($m: Mtu)?] $name$(<$m>)?, Sealed $(, $gate)*);

        impl$(<$m: Mtu>)? State for $name$(<$m>)? {
            type Mtu = $mtu;
            const STAGE: Stage = Stage::$name;
        }
    )*};
    (@each $generics:tt $type:ty, $($gate:ident),*) => {
        $(states!(@one $generics $type, $gate);)*
    };
    (@one [$($generics:tt)*] $type:ty, $gate:ident) => {
        impl<$($generics)*> $gate for $type {}
    };
}

states! {
    Reset as Negotiated: CanInit, CanConnect;
    Init<M> as M: CanReceive, CanConnect, CanBecomeRtr, CanBecomeErrored;
    Rtr<M> as M: CanReceive, CanBecomeRts, CanBecomeErrored;
    Rts<M> as M: CanReceive, CanSend, CanBecomeErrored;
    Errored as Negotiated: CanBecomeErrored;
}

/// The state that [`init`](crate::QueuePair::init) starts from: [`Reset`].
#[diagnostic::on_unimplemented(
    message = "`init` needs a queue pair in Reset, and this one is in `{Self}`",
    note = "the order is `init`, `ready_to_receive`, `ready_to_send`; `reset` starts again"
)]
pub trait CanInit: State {}

/// The states that a connection by address starts from: [`Reset`] and [`Init`].
#[diagnostic::on_unimplemented(
    message = "connecting needs a queue pair in Reset or Init, and this one is in `{Self}`",
    note = "`reset` it to connect it again"
)]
pub trait CanConnect: State {}

/// The state that `ready_to_receive` starts from: [`Init`].
#[diagnostic::on_unimplemented(
    message = "this needs a queue pair in Init, and this one is in `{Self}`",
    note = "the order is `init`, `ready_to_receive`, `ready_to_send`; `reset` starts again"
)]
pub trait CanBecomeRtr: State {}

/// The state that [`ready_to_send`](crate::QueuePair::ready_to_send) starts from: [`Rtr`].
#[diagnostic::on_unimplemented(
    message = "`ready_to_send` needs a queue pair in RTR, and this one is in `{Self}`",
    note = "the order is `init`, `ready_to_receive`, `ready_to_send`; `reset` starts again"
)]
pub trait CanBecomeRts: State {}

/// The states that can move to [`Errored`]: all but [`Reset`].
#[diagnostic::on_unimplemented(
    message = "a queue pair in `{Self}` cannot move to the error state",
    note = "it has nothing to flush: drop it, or `init` it"
)]
pub trait CanBecomeErrored: State {}

/// The states that have an endpoint and take receives: [`Init`], [`Rtr`] and [`Rts`].
#[diagnostic::on_unimplemented(
    message = "a queue pair in `{Self}` has no endpoint and takes no receives",
    note = "bind it to a port with `init` first (after `reset`, if it is in Errored)"
)]
pub trait CanReceive: State {}

/// The state that takes sends: [`Rts`].
#[diagnostic::on_unimplemented(
    message = "a queue pair in `{Self}` cannot send",
    note = "bring it to RTS first: `init`, `ready_to_receive`, `ready_to_send`"
)]
pub trait CanSend: State {}

/// Where a queue pair's receives come from: [`OwnRq`] or [`SharedRq`].
#[diagnostic::on_unimplemented(
    message = "this queue pair has nowhere to take receives from",
    note = "call either `.recv(&cq, caps)` or `.shared_recv(&cq, &srq)` before `create`"
)]
pub trait Receives: Sealed + Send + Sync + 'static {}

/// The queue pair has a receive queue of its own.
#[derive(Debug)]
pub enum OwnRq {}

/// The queue pair takes its receives from a [`SharedReceiveQueue`](crate::SharedReceiveQueue).
#[derive(Debug)]
pub enum SharedRq {}

impl Sealed for OwnRq {}
impl Sealed for SharedRq {}
impl Receives for OwnRq {}
impl Receives for SharedRq {}

/// Holds for [`OwnRq`].
#[diagnostic::on_unimplemented(
    message = "this queue pair takes its receives from a shared receive queue",
    note = "post them on the `SharedReceiveQueue` instead"
)]
pub trait HasOwnRq: Receives {}

impl HasOwnRq for OwnRq {}

/// A [`QueuePairBuilder`](crate::QueuePairBuilder) has not been given this side yet.
#[derive(Debug)]
pub enum Unset {}

/// A [`QueuePairBuilder`](crate::QueuePairBuilder) has been given its send queue.
#[derive(Debug)]
pub enum OwnSq {}

impl Sealed for Unset {}
impl Sealed for OwnSq {}

/// Holds until a builder is given a receive side.
#[diagnostic::on_unimplemented(
    message = "this queue pair's receive side is already set, as `{Self}`",
    note = "use `.recv(..)` or `.shared_recv(..)`, never both: with a shared receive queue there are no receive caps"
)]
pub trait NoReceivesYet: Sealed {}

impl NoReceivesYet for Unset {}

/// Holds once a builder is given a send queue.
#[diagnostic::on_unimplemented(
    message = "this queue pair has no send queue",
    note = "call `.send(&cq, caps)` before `create`"
)]
pub trait Sends: Sealed {}

impl Sends for OwnSq {}
