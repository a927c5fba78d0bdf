//! Several requests, one doorbell.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;

use rdma_providers::work::Written;

use crate::mtu::{Mtu, Negotiated};
use crate::queue::sender::{Place, Sender};
use crate::request::plan::Split;
use crate::request::{PostError, Request};
use crate::transport::Transport;

/// Requests that share one doorbell, which rings when this is submitted or dropped.
///
/// Only the last is signalled, unless a request says otherwise. A refused request does not spoil
/// the batch: those before it stay posted. A batch that is leaked may leave its queue stalled until
/// it is reset.
///
/// ```
/// # use rdma::{*, state::Rts, transport::Rc};
/// fn send_all(qp: &mut QueuePair<Rc, Rts>, messages: Vec<Buffer>) -> Result<usize, PostError> {
///     let mut batch = qp.batch();
///     for message in messages {
///         batch.post(SendRequest::new(message))?;
///     }
///     Ok(batch.submit())
/// }
/// ```
pub struct Batch<'q, T: Transport, M: Mtu = Negotiated> {
    sender: &'q mut Sender,
    /// The ring's unfinished WQE.
    last: Option<Written>,
    signal_last: bool,
    posted: usize,
    marker: PhantomData<(T, M)>,
}

// SAFETY: `last` points into the ring that `sender` borrows, which is `Send` and `Sync`.
unsafe impl<T: Transport, M: Mtu> Send for Batch<'_, T, M> {}
// SAFETY: as above.
unsafe impl<T: Transport, M: Mtu> Sync for Batch<'_, T, M> {}

impl<'q, T: Transport, M: Mtu> Batch<'q, T, M> {
    #[inline(always)]
    pub(super) fn new(sender: &'q mut Sender) -> Self {
        Self {
            sender,
            last: None,
            signal_last: false,
            posted: 0,
            marker: PhantomData,
        }
    }

    /// Adds a request.
    ///
    /// # Errors
    /// As for [`QueuePair::post`](crate::QueuePair::post).
    #[inline(always)]
    pub fn post<Q: Request<T>>(&mut self, request: Q) -> Result<(), PostError> {
        const { assert_fits::<Q, M>() };
        let (plan, local) = request.split();
        // SAFETY: `last` is the ring's unfinished WQE, and `Q` suits the transport.
        match unsafe { self.sender.post(plan, local, Place::Batched(self.last)) } {
            Ok(written) => {
                self.last = Some(written);
                self.signal_last = plan.options.signaled.is_none();
                self.posted += 1;
                Ok(())
            }
            Err(error) => Err(error.after(self.posted)),
        }
    }

    /// Rings the doorbell, and says how many requests were posted.
    #[inline(always)]
    pub fn submit(self) -> usize {
        self.posted
    }
}

impl<T: Transport, M: Mtu> Drop for Batch<'_, T, M> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(last) = self.last {
            // SAFETY: it is what the latest post returned.
            unsafe { self.sender.submit(last, self.signal_last, self.posted == 1) };
        }
    }
}

impl<T: Transport, M: Mtu> fmt::Debug for Batch<'_, T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("posted", &self.posted)
            .finish_non_exhaustive()
    }
}

/// Posts one request on a queue pair of transport `T`.
#[inline(always)]
pub(super) fn post_alone<T: Transport, M: Mtu, Q: Request<T>>(
    sender: &mut Sender,
    request: Q,
) -> Result<(), PostError> {
    const { assert_fits::<Q, M>() };
    let (plan, local) = request.split();
    // SAFETY: the request is alone, and `Q` suits the transport.
    unsafe { sender.post(plan, local, Place::Alone) }.map(drop)
}

const fn assert_fits<Q: Split, M: Mtu>() {
    if let Some(mtu) = M::FIXED {
        assert!(
            Q::DATAGRAM_LENGTH <= mtu.bytes() as usize,
            "this datagram is longer than the queue pair's fixed MTU"
        );
    }
}
