//! The producer of a send queue.
#![allow(unsafe_code)]

use std::sync::Arc;

use rdma_providers::completion::Side;
use rdma_providers::dispatch::AnySendRing;
use rdma_providers::driver::SendLimits;
use rdma_providers::with_ring;
use rdma_providers::work::{Operation, Payload, SendRing, Work, Written};

use super::ledger::{Ledger, Slot, Target};
use super::pair::Pair;
use crate::completion::Kind;
use crate::memory::Buffers;
use crate::mtu::PathMtu;
use crate::request::local::{Extent, List, Local, Scope};
use crate::request::plan::{Need, Options, Plan};
use crate::request::{PostError, PostErrorKind};

pub(crate) struct Sender {
    ring: AnySendRing,
    pub pair: Arc<Pair>,
    scope: Scope,
    /// The longest message: the port's maximum, or on UD the MTU.
    max_message: usize,
    /// The smaller of `inline_limit` and `max_message`.
    max_inline: usize,
    inline_limit: u32,
    atomics: bool,
    read_segments: u8,
    /// The head after the latest signalled request.
    signaled_to: u64,
    /// The most unsignalled requests in a row.
    longest_run: u64,
}

/// Where a request stands among those that share its doorbell.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Alone,
    /// In a batch, after this WQE if there is one.
    Batched(Option<Written>),
}

impl Sender {
    pub fn new(
        ring: AnySendRing,
        pair: Arc<Pair>,
        scope: Scope,
        limits: SendLimits,
        atomics: bool,
        read_segments: u32,
    ) -> Self {
        let longest_run = if limits.can_post_nothing {
            pair.send.depth / 2
        } else {
            0
        };
        let inline_limit = limits.inline;
        Self {
            ring,
            pair,
            scope,
            max_message: 0,
            max_inline: inline_limit as usize,
            inline_limit,
            atomics,
            read_segments: read_segments as u8,
            signaled_to: 0,
            longest_run,
        }
    }

    pub fn max_inline(&self) -> usize {
        self.max_inline
    }

    pub fn max_message(&self) -> usize {
        self.max_message
    }

    pub fn set_max_message(&mut self, bytes: u32) {
        self.max_message = bytes as usize;
        self.max_inline = bytes.min(self.inline_limit) as usize;
    }

    pub fn connected(&mut self, service_level: u8, mtu: PathMtu) {
        fn inline_within_mtu<R: SendRing>(_: &R) -> bool {
            R::INLINE_WITHIN_MTU
        }
        with_ring!(AnySendRing, &mut self.ring, |ring| {
            ring.connected(service_level);
            if inline_within_mtu(ring) {
                self.max_inline = self.max_inline.min(mtu.bytes() as usize);
            }
        });
    }

    pub fn reset(&mut self) {
        self.signaled_to = self.pair.send.head();
        with_ring!(AnySendRing, &mut self.ring, |ring| ring.reset());
    }

    /// Posts one segment, or inline data, that is plainly within every limit. Anything else takes
    /// the long way, which also finds the words for a refusal.
    ///
    /// # Safety
    /// The operation suits the transport, and `place` names no WQE but the ring's unfinished one.
    #[inline(always)]
    pub unsafe fn post<L: Local>(
        &mut self,
        plan: Plan<'_>,
        local: L,
        place: Place,
    ) -> Result<Written, PostError> {
        let ledger = &self.pair.send;
        let head = ledger.head();
        let used = head - ledger.tail();
        if used < ledger.depth && self.check_operation(&plan).is_ok() {
            if let (Some(bytes), Need::Source { room }) = (local.inline(), plan.need) {
                if bytes.len().wrapping_sub(1) < self.max_inline && bytes.len() <= room {
                    let slot = slot_for(&plan, Buffers::new(), 0);
                    // SAFETY: there is room, and the data is within the limits and not empty.
                    return Ok(unsafe {
                        self.emit(plan, Payload::Inline(bytes), slot, head, used, place)
                    });
                }
            } else if let Some(piece) = local.single(&self.scope, plan.need.extent()) {
                let (length, fits, written) = match plan.need {
                    Need::Source { room } => (piece.length, piece.length <= room, 0),
                    Need::Sink { length } => (length, length <= piece.length, length),
                };
                let needs_targets = L::IS_RANGES && written != 0 && ledger.scatters;
                if fits && length.wrapping_sub(1) < self.max_message && !needs_targets {
                    local.mark(Side::Send, head);
                    let mut buffers = local.into_buffers();
                    if let (Need::Sink { .. }, Some(buffer)) = (plan.need, buffers.first_mut()) {
                        buffer.fill(length);
                    }
                    let segments = [piece.segment(length as u32)];
                    let slot = slot_for(&plan, buffers, written as u32);
                    // SAFETY: there is room, the length is within the limits, and the slot or an
                    // attachment keeps the memory.
                    return Ok(unsafe {
                        self.emit(plan, Payload::Segments(&segments), slot, head, used, place)
                    });
                }
            }
        }
        // A new tuple, so that the request stays in registers on the way above.
        // SAFETY: the caller vouches for it.
        unsafe { self.post_in_full((plan.copied(), local, place)) }
    }

    #[inline(always)]
    fn check_operation(&self, plan: &Plan<'_>) -> Result<(), PostErrorKind> {
        match plan.operation {
            Operation::Datagram { .. } if plan.domain != self.scope.domain => {
                Err(PostErrorKind::ForeignDestination)
            }
            Operation::CompareSwap { at, .. } | Operation::FetchAdd { at, .. } => {
                if !self.atomics {
                    Err(PostErrorKind::AtomicsUnsupported)
                } else if at.address % 8 != 0 || plan.remote_length < 8 {
                    Err(PostErrorKind::BadAtomicTarget {
                        address: at.address,
                        length: plan.remote_length,
                    })
                } else {
                    Ok(())
                }
            }
            _ => Ok(()),
        }
    }

    /// # Safety
    /// As for [`post`](Self::post).
    #[cold]
    #[inline(never)]
    unsafe fn post_in_full<L: Local>(
        &mut self,
        (plan, mut local, place): (Plan<'_>, L, Place),
    ) -> Result<Written, PostError> {
        let inline = local.inline().filter(|bytes| !bytes.is_empty());
        let extent = plan.need.extent();
        let mut list = List::new(self.scope, extent, self.pair.send.scatters);
        if let Need::Sink { length } = plan.need {
            list.stop_after(length);
        }
        let checked = local
            .gather(&mut list)
            .and_then(|()| self.check(&plan, inline, &list));
        if let Err(kind) = checked {
            return Err(PostError::new(
                kind,
                plan.options.token,
                local.into_buffers(),
            ));
        }
        local.mark(Side::Send, self.pair.send.head());
        let payload = inline.map_or(Payload::Segments(list.segments()), Payload::Inline);
        let targets = if extent == Extent::Capacity {
            list.targets()
        } else {
            &[]
        };
        // SAFETY: `check` passed, and the slot or an attachment keeps the memory.
        Ok(unsafe { self.emit_checked(plan, payload, local.into_buffers(), targets, place) })
    }

    fn check(
        &self,
        plan: &Plan<'_>,
        inline: Option<&[u8]>,
        list: &List,
    ) -> Result<(), PostErrorKind> {
        self.check_operation(plan)?;
        let local = inline.map_or(list.length(), <[u8]>::len);
        let length = match plan.need {
            Need::Source { room }
                if matches!(plan.operation, Operation::Datagram { .. })
                    && local > room.min(self.max_message) =>
            {
                return Err(PostErrorKind::DatagramTooLong {
                    length: local,
                    mtu: room.min(self.max_message),
                });
            }
            Need::Source { room } if local > room => {
                return Err(PostErrorKind::RemoteTooShort {
                    length: local,
                    remote: room,
                });
            }
            Need::Sink { length } if local < length => {
                return Err(PostErrorKind::LocalTooShort {
                    length,
                    capacity: local,
                });
            }
            Need::Source { .. } | Need::Sink { .. } => local,
        };
        if length > self.max_message {
            return Err(PostErrorKind::MessageTooLong {
                length,
                limit: self.max_message,
            });
        }
        if inline.is_some() && length > self.max_inline {
            return Err(PostErrorKind::InlineTooLong {
                length,
                limit: self.max_inline,
            });
        }
        let ledger = &self.pair.send;
        list.check_count(match plan.kind {
            Kind::CompareSwap | Kind::FetchAdd => 1,
            Kind::Read => self.read_segments.into(),
            _ => ledger.segments.into(),
        })?;
        check_room(ledger)
    }

    /// # Safety
    /// As for [`emit`](Self::emit).
    #[inline(never)]
    unsafe fn emit_checked(
        &mut self,
        plan: Plan<'_>,
        payload: Payload<'_>,
        mut buffers: Buffers,
        targets: &[Target],
        place: Place,
    ) -> Written {
        let written = match plan.need {
            Need::Source { .. } => 0,
            Need::Sink { length } => {
                buffers.fill(length);
                length as u32
            }
        };
        let ledger = &self.pair.send;
        let (head, used) = (ledger.head(), ledger.outstanding());
        // SAFETY: this is the producer, and the caller vouches for the rest.
        unsafe {
            ledger.set_targets(head, targets);
            self.emit(
                plan,
                payload,
                slot_for(&plan, buffers, written),
                head,
                used,
                place,
            )
        }
    }

    /// # Safety
    /// `head` is the head, at most `used` requests are outstanding and that is below the depth, the
    /// request is within every limit, its memory is kept until its slot is taken, and `place` names
    /// the ring's unfinished WQE, if it has one.
    #[inline(always)]
    unsafe fn emit(
        &mut self,
        plan: Plan<'_>,
        payload: Payload<'_>,
        mut slot: Slot,
        head: u64,
        used: u64,
        place: Place,
    ) -> Written {
        let pair = &*self.pair;
        let Options {
            signaled,
            solicited,
            fenced,
            ..
        } = plan.options;
        // The last free slot is signalled so that `flush` never lacks room, and long runs are broken
        // so that slots come free while later requests are still in flight. A result that the device
        // may scatter needs a CQE to arrive in.
        let signaled = signaled.unwrap_or(matches!(place, Place::Alone))
            || slot.length != 0 && pair.send.scatters
            || used + 1 == pair.send.depth
            || head - self.signaled_to >= self.longest_run;
        if signaled {
            self.signaled_to = head + 1;
        }
        let work = Work {
            operation: plan.operation,
            signaled,
            solicited,
            fenced,
        };
        // SAFETY: the caller vouches for the limits and the room, and `&mut self` makes this the
        // producer. The slot is published before the device can start.
        with_ring!(AnySendRing, &mut self.ring, |ring| unsafe {
            if let Place::Batched(Some(previous)) = place {
                ring.chain(previous);
            }
            slot.counter = ring.next_counter();
            let written = ring.write(work, payload);
            pair.send.push(head, slot);
            if let Place::Alone = place {
                ring_doorbell(ring, pair, written, true);
            }
            written
        })
    }

    /// Ends a batch.
    ///
    /// # Safety
    /// `last` is what the latest post returned, and that post was batched.
    #[inline(always)]
    pub unsafe fn submit(&mut self, mut last: Written, signal: bool, alone: bool) {
        let pair = &*self.pair;
        if signal {
            self.signaled_to = pair.send.head();
        }
        // SAFETY: `last` is the ring's unfinished WQE.
        with_ring!(AnySendRing, &mut self.ring, |ring| unsafe {
            if signal {
                last = ring.signal(last);
            }
            ring_doorbell(ring, pair, last, alone);
        });
    }

    /// Makes every unsignalled request complete.
    pub fn flush(&mut self) {
        // A queue that is full ends in a signalled request, so there is room.
        if self.signaled_to != self.pair.send.head() && check_room(&self.pair.send).is_ok() {
            let plan = Plan::new(
                Operation::Nothing,
                Kind::Flush,
                Need::Source { room: 0 },
                Options::default(),
            );
            // SAFETY: there is room and no payload. A ring that cannot post this has no
            // unsignalled requests.
            unsafe {
                self.emit_checked(
                    plan,
                    Payload::Segments(&[]),
                    Buffers::new(),
                    &[],
                    Place::Alone,
                )
            };
        }
    }
}

/// # Safety
/// `last` is the ring's unfinished WQE.
#[inline(always)]
unsafe fn ring_doorbell(ring: &mut impl SendRing, pair: &Pair, last: Written, alone: bool) {
    // SAFETY: the caller vouches for it.
    if unsafe { ring.ring(last, alone) }.is_err() {
        pair.doorbell_failed();
    }
    pair.after_post();
}

#[inline(always)]
fn slot_for(plan: &Plan<'_>, buffers: Buffers, length: u32) -> Slot {
    Slot {
        token: plan.options.token,
        buffers,
        length,
        counter: 0,
        kind: plan.kind,
    }
}

pub(super) fn check_room(ledger: &Ledger) -> Result<(), PostErrorKind> {
    if ledger.outstanding() < ledger.depth {
        Ok(())
    } else {
        Err(PostErrorKind::QueueFull {
            depth: ledger.depth as usize,
        })
    }
}
