//! Posting and polling, and who owns a request's memory in between.
//!
//! A post moves the request's buffers into a slot, whose other end belongs to a completion queue's
//! [poller](poll::Poller). The poller takes them out again only with a [`Finished`](slot::Finished),
//! which comes from a CQE or from the kernel's word that the queue has stopped. The two ends may be
//! on different threads, and share no lock on the way of a successful request.
//!
//! Each operation has a *fast path*, which is inlined into the caller and takes the common case,
//! and a *general path*, which is one call and takes everything else.

pub(crate) mod completion_queue;
mod drain;
mod notices;
pub(crate) mod pair;
pub(crate) mod poll;
mod prefixes;
pub(crate) mod queues;
pub(crate) mod recv;
mod scatter;
pub(crate) mod send;
pub(crate) mod shared;
mod shared_ranges;
pub(crate) mod shared_recv;
mod slot;
