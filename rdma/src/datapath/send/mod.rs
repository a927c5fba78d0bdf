//! The producer of a send queue.
//!
//! A request of one segment, or of inline data, that is plainly within every limit takes the short
//! way, which is inlined into the user's code. Anything else takes the long way, which also finds
//! the words for a refusal.
#![allow(unsafe_code)]

mod chain;
mod long_way;
mod rules;

use std::sync::Arc;

use rdma_providers::completion::Side;
use rdma_providers::dispatch::AnySendRing;
use rdma_providers::driver::Capabilities;
use rdma_providers::work::{Payload, SendRing, Work, Written};
use rdma_providers::{with_card_ring, with_ring};

pub(crate) use self::chain::Chain;
use self::long_way::Place;
use self::rules::{Admitted, Rules};
use super::ledger::{Slot, Window};
use super::pair::Pair;
use crate::types::mtu::PathMtu;
use crate::work::request::PostError;
use crate::work::request::local::{Local, Scope};
use crate::work::request::plan::Plan;

pub(crate) struct Sender {
    ring: AnySendRing,
    rules: Rules,
    inline_within_mtu: bool,
    books: Books,
    /// For requests that are posted alone. Anything else that posts closes it.
    window: Window,
}

/// Who is signalled when.
struct Books {
    pair: Arc<Pair>,
    /// The head after the latest signalled request.
    signaled_to: u64,
    /// The most unsignalled requests in a row.
    longest_run: u64,
    /// Batches that were started and not submitted. One that was leaked has left its last WQE half
    /// written, so no later doorbell may lead the device to it.
    open_batches: u64,
}

impl Sender {
    pub fn new(
        ring: AnySendRing,
        pair: Arc<Pair>,
        scope: Scope,
        limits: Capabilities,
        atomics: bool,
        read_segments: u32,
    ) -> Self {
        let longest_run = if limits.can_post_nothing {
            pair.send.depth() / 2
        } else {
            0
        };
        let rules = Rules::new(scope, limits.inline, atomics, read_segments);
        Self {
            ring,
            rules,
            inline_within_mtu: limits.inline_within_mtu,
            books: Books {
                pair,
                signaled_to: 0,
                open_batches: 0,
                longest_run,
            },
            window: Window::CLOSED,
        }
    }

    #[inline(always)]
    pub fn pair(&self) -> &Arc<Pair> {
        &self.books.pair
    }

    pub fn max_inline(&self) -> usize {
        self.rules.max_inline
    }

    pub fn max_message(&self) -> usize {
        self.rules.max_message
    }

    pub fn set_max_message(&mut self, bytes: u32) {
        self.rules.set_max_message(bytes);
    }

    pub fn connected(&mut self, service_level: u8, mtu: PathMtu) {
        with_ring!(AnySendRing, &mut self.ring, |ring| {
            ring.connected(service_level);
            if self.inline_within_mtu {
                self.rules.max_inline = self.rules.max_inline.min(mtu.bytes() as usize);
            }
        });
    }

    pub fn reset(&mut self) {
        self.books.signaled_to = self.pair().send.head();
        self.books.open_batches = 0;
        with_ring!(AnySendRing, &mut self.ring, |ring| ring.reset());
    }

    /// Posts a request with a doorbell of its own.
    ///
    /// # Safety
    /// The operation suits the transport.
    #[inline(always)]
    pub unsafe fn post<L: Local>(&mut self, plan: Plan<'_>, local: L) -> Result<(), PostError> {
        if self.window.is_closed() {
            self.reopen();
        }
        if !self.window.is_closed()
            && let Some(admitted) =
                self.rules
                    .admit(&plan, &local, self.books.pair.send.scatters, false)
        {
            // SAFETY: the window is open, the request is admitted, and the caller vouches for the rest.
            with_card_ring!(AnySendRing, &mut self.ring, |ring| unsafe {
                let head = self.books.pair.send.head();
                let signaled = plan.options.signaled != Some(false) || self.books.is_due(head + 1);
                let written = self.books.write(
                    ring,
                    &mut self.window,
                    head,
                    (plan, local, admitted),
                    signaled,
                );
                ring_doorbell(ring, &self.books.pair, written, true);
                return Ok(());
            });
        }
        // A new tuple, so that the request stays in registers on the way above.
        // SAFETY: the caller vouches for it.
        unsafe { self.post_in_full((plan.copied(), local, Place::Alone)) }.map(drop)
    }

    #[cold]
    #[inline(never)]
    fn reopen(&mut self) {
        if self.books.open_batches == 0 {
            self.window = self.pair().send.window(u64::MAX);
        }
    }
}

impl Books {
    /// Whether the request before `head` must be signalled, whatever the user says.
    ///
    /// The last free slot is, so that `flush` never lacks room; and long runs are broken, so that
    /// slots come free while later requests are still in flight.
    #[inline(always)]
    fn is_due(&self, head: u64) -> bool {
        head - self.signaled_to > self.longest_run
            || head - self.pair.send.tail() == self.pair.send.depth()
    }

    /// The short way's [`emit`](Self::emit).
    ///
    /// # Safety
    /// As for `emit`, and `admitted` is what the rules made of the request.
    #[inline(always)]
    unsafe fn write<L: Local>(
        &mut self,
        ring: &mut (impl SendRing + ?Sized),
        window: &mut Window,
        head: u64,
        (plan, local, admitted): (Plan<'_>, L, Admitted<'_>),
        signaled: bool,
    ) -> Written {
        local.mark(Side::Send, head);
        let mut buffers = local.into_buffers();
        let Admitted {
            inline,
            segment,
            filled,
        } = admitted;
        if filled != 0
            && let Some(buffer) = buffers.first_mut()
        {
            buffer.fill(filled as usize);
        }
        let segments = [segment];
        let payload = inline.map_or(Payload::Segments(&segments), Payload::Inline);
        let slot = Slot::new(plan.options.token, buffers, plan.kind, filled);
        // SAFETY: the caller vouches for it, and the slot or an attachment keeps the memory.
        unsafe { self.emit(ring, window, head, (plan, payload, slot), signaled) }
    }

    /// Writes a WQE and its slot, which is published before the device can start.
    ///
    /// # Safety
    /// `head` is the head and `window` is open there, the ring has no unfinished WQE, the request is
    /// within every limit, and its memory is kept until its slot is taken.
    #[inline(always)]
    unsafe fn emit(
        &mut self,
        ring: &mut (impl SendRing + ?Sized),
        window: &mut Window,
        head: u64,
        (plan, payload, slot): (Plan<'_>, Payload<'_>, Slot),
        signaled: bool,
    ) -> Written {
        let ledger = &self.pair.send;
        // A result that the device may scatter needs a CQE to arrive in.
        let signaled = signaled || slot.length() != 0 && ledger.scatters;
        if signaled {
            self.signaled_to = head + 1;
        }
        let work = Work {
            operation: plan.operation,
            signaled,
            solicited: plan.options.solicited,
            fenced: plan.options.fenced,
        };
        // SAFETY: the caller vouches for the limits and the room, and `&mut self` makes this the
        // producer.
        unsafe {
            ledger.push(window, head, slot.counted(ring.next_counter()));
            ring.write(work, payload)
        }
    }
}

/// # Safety
/// `last` is the ring's unfinished WQE.
#[inline(always)]
unsafe fn ring_doorbell<R: SendRing + ?Sized>(
    ring: &mut R,
    pair: &Pair,
    last: Written,
    alone: bool,
) {
    // SAFETY: the caller vouches for it.
    if unsafe { ring.ring(last, alone) }.is_err() {
        pair.doorbell_failed();
    }
    pair.after_post();
}
