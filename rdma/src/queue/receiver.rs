//! The producer of a queue pair's own receive queue.
#![allow(unsafe_code)]

use std::sync::Arc;

use rdma_providers::completion::Side;
use rdma_providers::dispatch::AnyRecvRing;
use rdma_providers::with_ring;
use rdma_providers::work::{MAX_SEGMENT_LENGTH, RecvRing, Segment};

use super::ledger::{Slot, Target};
use super::pair::Pair;
use super::sender::check_room;
use crate::completion::Kind;
use crate::request::PostError;
use crate::request::local::{Extent, List, Local, Scope};

pub(crate) struct Receiver {
    ring: AnyRecvRing,
    pair: Arc<Pair>,
    scope: Scope,
}

impl Receiver {
    pub fn new(ring: AnyRecvRing, pair: Arc<Pair>, scope: Scope) -> Self {
        Self { ring, pair, scope }
    }

    pub fn reset(&mut self) {
        with_ring!(AnyRecvRing, &mut self.ring, |ring| ring.reset());
    }

    /// `datagram` says whether the queue pair has prefixes. Without `ring`, [`ring`](Self::ring)
    /// must follow.
    #[inline(always)]
    pub fn post<L: Local>(
        &mut self,
        local: L,
        token: u64,
        datagram: bool,
        ring: bool,
    ) -> Result<(), PostError> {
        let ledger = &self.pair.recv;
        let head = ledger.head();
        if head - ledger.tail() < ledger.depth
            && let Some(piece) = local.single(&self.scope, Extent::Capacity)
            && piece.length.wrapping_sub(1) < MAX_SEGMENT_LENGTH as usize
            && (piece.data.is_some() || !ledger.scatters)
        {
            let length = piece.length as u32;
            local.mark(Side::Receive, head);
            if L::IS_RANGES
                && let Some(data) = piece.data
            {
                // SAFETY: this is the producer, and there is room.
                unsafe { ledger.set_targets(head, &[Target { data, length }]) };
            }
            let buffers = local.into_buffers();
            // SAFETY: there is room, every ring takes one segment and the prefix, and the slot or an
            // attachment keeps the memory.
            unsafe {
                if datagram && let Some(prefixes) = &self.pair.prefixes {
                    let segments = [prefixes.segment(ledger.index(head)), piece.segment(length)];
                    let slot = Slot {
                        token,
                        buffers,
                        length,
                        counter: 0,
                        kind: Kind::ReceiveInFull,
                    };
                    self.emit(&segments, slot, head, ring);
                } else {
                    let slot = Slot {
                        token,
                        buffers,
                        length,
                        counter: 0,
                        kind: Kind::Receive,
                    };
                    self.emit(&[piece.segment(length)], slot, head, ring);
                }
            }
            return Ok(());
        }
        self.post_in_full(local, token, ring)
    }

    #[cold]
    #[inline(never)]
    fn post_in_full<L: Local>(
        &mut self,
        mut local: L,
        token: u64,
        ring: bool,
    ) -> Result<(), PostError> {
        let ledger = &self.pair.recv;
        let head = ledger.head();
        let mut list = List::new(self.scope, Extent::Capacity, ledger.scatters);
        if let Some(prefixes) = &self.pair.prefixes {
            list.start_with(prefixes.segment(ledger.index(head)));
        }
        let checked = local
            .gather(&mut list)
            .and_then(|()| list.check_receive(ledger.segments.into()))
            .and_then(|length| check_room(ledger).map(|()| length));
        match checked {
            Err(kind) => Err(PostError::new(kind, token, local.into_buffers())),
            Ok(length) => {
                local.mark(Side::Receive, head);
                let buffers = local.into_buffers();
                let slot = Slot {
                    token,
                    buffers,
                    length,
                    counter: 0,
                    kind: Kind::ReceiveInFull,
                };
                // SAFETY: this is the producer, the checks passed, and the slot or an attachment
                // keeps the memory.
                unsafe {
                    ledger.set_targets(head, list.targets());
                    self.emit(list.segments(), slot, head, ring);
                }
                Ok(())
            }
        }
    }

    /// # Safety
    /// `head` is the head, there is room, and the segments are within the limit and are kept until
    /// the slot is taken.
    #[inline(always)]
    unsafe fn emit(&mut self, segments: &[Segment], slot: Slot, head: u64, ring_now: bool) {
        let pair = &*self.pair;
        // SAFETY: the caller vouches for it, and `&mut self` makes this the producer. The slot is
        // published before the device can see the WQE.
        with_ring!(AnyRecvRing, &mut self.ring, |ring| unsafe {
            ring.write(segments);
            pair.recv.push(head, slot);
            if ring_now {
                ring.ring();
                pair.after_post();
            }
        });
    }

    pub fn ring(&mut self) {
        with_ring!(AnyRecvRing, &mut self.ring, |ring| ring.ring());
        self.pair.after_post();
    }
}
