//! The producer of a queue pair's own receive queue.
#![allow(unsafe_code)]

use std::sync::Arc;

use rdma_providers::completion::Side;
use rdma_providers::dispatch::AnyRecvRing;
use rdma_providers::work::{RecvRing, Segment};
use rdma_providers::{with_card_ring, with_ring};

use super::ledger::{Slot, Target, Window};
use super::pair::Pair;
use crate::work::completion::Kind;
use crate::work::request::PostError;
use crate::work::request::local::{Extent, List, Local, Scope};

pub(crate) struct Receiver {
    /// `None` with a shared receive queue. The ledger then has no room.
    ring: Option<AnyRecvRing>,
    window: Window,
    pair: Arc<Pair>,
    scope: Scope,
}

impl Receiver {
    pub fn new(ring: Option<AnyRecvRing>, pair: Arc<Pair>, scope: Scope) -> Self {
        Self {
            ring,
            window: Window::CLOSED,
            pair,
            scope,
        }
    }

    pub fn reset(&mut self) {
        if let Some(ring) = &mut self.ring {
            with_ring!(AnyRecvRing, ring, |ring| ring.reset());
        }
    }

    /// `datagram` says whether the queue pair has prefixes. Without `ring_now`, [`ring`](Self::ring)
    /// must follow.
    #[inline(always)]
    pub fn post<L: Local>(
        &mut self,
        local: L,
        token: u64,
        datagram: bool,
        ring_now: bool,
    ) -> Result<(), PostError> {
        let (pair, ledger) = (&*self.pair, &self.pair.recv);
        if self.window.is_closed() {
            self.window.reopen(ledger);
        }
        let mut window = self.window;
        if !window.is_closed()
            && let Some((piece, length)) = local.single_receive(&self.scope)
            && (piece.data.is_some() || !ledger.scatters)
            && let Some(ring) = &mut self.ring
        {
            // SAFETY: the window is open, every ring takes one segment and the prefix, and the slot
            // or an attachment keeps the memory.
            with_card_ring!(AnyRecvRing, ring, |ring| unsafe {
                let head = ledger.head();
                local.mark(Side::Receive, head);
                if L::IS_RANGES
                    && let Some(data) = piece.data
                {
                    ledger.set_targets(head, &[Target { data, length }]);
                }
                let kind = Kind::of_single_receive(datagram);
                ledger.push(
                    &mut window,
                    head,
                    Slot::new(token, local.into_buffers(), kind, length),
                );
                self.window.follow(window);
                match &pair.prefixes {
                    Some(prefixes) if datagram => emit(
                        ring,
                        pair,
                        &[prefixes.segment(ledger.index(head)), piece.segment(length)],
                        ring_now,
                    ),
                    _ => emit(ring, pair, &[piece.segment(length)], ring_now),
                }
                return Ok(());
            });
        }
        self.post_in_full(local, token, ring_now)
    }

    #[cold]
    #[inline(never)]
    fn post_in_full<L: Local>(
        &mut self,
        mut local: L,
        token: u64,
        ring_now: bool,
    ) -> Result<(), PostError> {
        let (pair, ledger) = (&*self.pair, &self.pair.recv);
        let head = ledger.head();
        let mut list = List::new(self.scope, Extent::Capacity, ledger.scatters);
        if let Some(prefixes) = &pair.prefixes {
            list.start_with(prefixes.segment(ledger.index(head)));
        }
        let checked = local
            .gather(&mut list)
            .and_then(|()| list.check_receive(ledger.segments.into()));
        let length = match checked.and_then(|length| ledger.check_room().map(|()| length)) {
            Ok(length) => length,
            Err(kind) => return Err(PostError::new(kind, token, local.into_buffers())),
        };
        let ring = self.ring.as_mut().expect("the ledger has room");
        local.mark(Side::Receive, head);
        self.window = ledger.window(1);
        // SAFETY: this is the producer, the checks passed, and the slot or an attachment keeps the
        // memory.
        unsafe {
            ledger.set_targets(head, list.targets());
            ledger.push(
                &mut self.window,
                head,
                Slot::new(token, local.into_buffers(), Kind::ReceiveInFull, length),
            );
            with_ring!(AnyRecvRing, ring, |ring| emit(
                ring,
                pair,
                list.segments(),
                ring_now
            ));
        }
        Ok(())
    }

    pub fn ring(&mut self) {
        if let Some(ring) = &mut self.ring {
            with_ring!(AnyRecvRing, ring, |ring| ring_doorbell(ring, &self.pair));
        }
    }
}

/// # Safety
/// The segments are within the limit, and are kept by the slot that was just pushed.
#[inline(always)]
unsafe fn emit(
    ring: &mut (impl RecvRing + ?Sized),
    pair: &Pair,
    segments: &[Segment],
    ring_now: bool,
) {
    // SAFETY: the ledger had room, so the ring has; the caller vouches for the rest.
    unsafe { ring.write(segments) };
    if ring_now {
        ring_doorbell(ring, pair);
    }
}

#[inline(always)]
fn ring_doorbell<R: RecvRing + ?Sized>(ring: &mut R, pair: &Pair) {
    ring.ring();
    pair.after_post();
}
