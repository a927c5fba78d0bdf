//! What a queue's producer (its queue pair) and its consumer (a completion queue) share.
//!
//! The producer writes a slot for each request and never takes one back. Only the consumer does,
//! when a CQE covers it or a notice says that the device has let go. The two may be on different
//! threads, and share no lock on the way of a successful request.

pub(crate) mod inbox;
pub(crate) mod ledger;
pub(crate) mod pair;
pub(crate) mod prefixes;
pub(crate) mod receiver;
pub(crate) mod send;
pub(crate) mod shared;
pub(crate) mod shared_receiver;
pub(crate) mod slot;
pub(crate) mod sync;
