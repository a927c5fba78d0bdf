//! Several requests, one doorbell.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use crate::datapath::send::{Chain, Sender};
use crate::types::mtu::{Mtu, Negotiated};
use crate::types::transport::Transport;
use crate::work::request::plan::Split;
use crate::work::request::{PostError, Request};

/// Requests that share one doorbell, which rings when this is submitted or dropped.
///
/// Only the last is signalled, unless a request says otherwise. A refused request does not spoil
/// the batch: those before it stay posted. After a batch is leaked, its queue refuses every
/// request until it is reset.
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
    chain: Chain,
    marker: PhantomData<(T, M)>,
}

// SAFETY: the chain points into the rings that `sender` borrows, which is `Send` and `Sync`.
unsafe impl<T: Transport, M: Mtu> Send for Batch<'_, T, M> {}
// SAFETY: as above.
unsafe impl<T: Transport, M: Mtu> Sync for Batch<'_, T, M> {}

impl<'q, T: Transport, M: Mtu> Batch<'q, T, M> {
    #[inline(always)]
    pub(super) fn new(sender: &'q mut Sender) -> Self {
        Self {
            chain: sender.start_chain(),
            sender,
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
        // SAFETY: the chain is the borrowed sender's, and `Q` suits the transport.
        unsafe { self.sender.post_next(&mut self.chain, plan, local) }
    }

    /// Adds each request, at a lower cost than one by one.
    ///
    /// # Errors
    /// It stops at the first that is refused. Pass the iterator by `&mut` to keep the rest.
    #[inline(always)]
    pub fn post_all<Q: Request<T>>(
        &mut self,
        requests: impl IntoIterator<Item = Q>,
    ) -> Result<(), PostError> {
        const { assert_fits::<Q, M>() };
        // SAFETY: the chain is the borrowed sender's, and `Q` suits the transport.
        unsafe {
            self.sender
                .post_all(&mut self.chain, requests.into_iter().map(Q::split))
        }
    }

    /// Rings the doorbell, and says how many requests were posted.
    #[inline(always)]
    pub fn submit(self) -> usize {
        let this = &mut *ManuallyDrop::new(self);
        // SAFETY: the chain is the borrowed sender's, and is not dropped.
        unsafe { this.sender.submit(&this.chain) };
        this.chain.posted()
    }
}

impl<T: Transport, M: Mtu> Drop for Batch<'_, T, M> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the chain is the borrowed sender's, and this is its last use.
        unsafe { self.sender.submit_out_of_line(&self.chain) };
    }
}

impl<T: Transport, M: Mtu> fmt::Debug for Batch<'_, T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("posted", &self.chain.posted())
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
    // SAFETY: `Q` suits the transport.
    unsafe { sender.post(plan, local) }
}

const fn assert_fits<Q: Split, M: Mtu>() {
    if let Some(mtu) = M::FIXED {
        assert!(
            Q::DATAGRAM_LENGTH <= mtu.bytes() as usize,
            "this datagram is longer than the queue pair's fixed MTU"
        );
    }
}
