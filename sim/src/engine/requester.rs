//! Turning send WQEs into packets.

use super::regions::total_length;
use super::{Time, Turn, packets_for};
use crate::frontend::{Link, Operation, Payload, QpState, Remote, SendWork, Status, Transport};
use crate::wire::{Header, Kind};
use std::collections::VecDeque;

/// The most packets that a queue pair has unacknowledged. They fit a default socket buffer.
pub(super) const WINDOW: u64 = 32;
/// The most packets that a queue pair sends, or asks for, in one turn.
///
/// A responder cannot be told to slow down, so a longer READ is asked for in parts of this size.
const BURST: u64 = WINDOW / 2;
const ATOMIC_BYTES: u64 = 8;

/// A send WQE that has been consumed and not yet completed.
pub(super) struct Request {
    pub work: SendWork,
    pub length: u32,
    /// Its sequence numbers are `start..end`, and none if it sends nothing.
    pub start: u64,
    pub end: u64,
    /// It fails with this when its turn to complete comes. Nothing after it is sent.
    pub failure: Option<Status>,
    /// What it fetched, if that travels in its completion.
    pub inline: Option<Vec<u8>>,
}

impl Request {
    /// Whether only a response with data completes it.
    pub fn fetches(&self) -> bool {
        matches!(
            self.work.operation,
            Operation::Read { .. } | Operation::CompareSwap { .. } | Operation::FetchAdd { .. }
        )
    }
}

/// The sending side. Its sequence numbers never wrap: a packet carries their low 24 bits.
#[derive(Default)]
pub(super) struct Requester {
    pub requests: VecDeque<Request>,
    /// The first that is not acknowledged.
    pub oldest: u64,
    /// The next to send, which a retry moves back.
    pub next: u64,
    /// The first that has never been sent.
    pub unsent: u64,
    /// Where each outstanding READ or atomic request ends.
    pub fetches: VecDeque<u64>,
    /// When to retry.
    pub deadline: Option<Time>,
    /// The responder had no receive, and nothing is sent until the deadline.
    pub resting: bool,
    /// A retry is under way, so more signs of the same loss mean nothing.
    pub recovering: bool,
    pub retries: u8,
    pub rnr_retries: u8,
}

impl Requester {
    pub fn starting_at(psn: u32) -> Self {
        let psn = psn.into();
        Self {
            oldest: psn,
            next: psn,
            unsent: psn,
            ..Self::default()
        }
    }

    /// Stops waiting for whatever has been sent.
    pub fn abandon(&mut self) {
        self.oldest = self.next;
        self.deadline = None;
    }
}

impl Turn<'_> {
    /// Sends one burst.
    pub(super) fn transmit(&mut self) {
        let mut budget = BURST;
        let congested = self.outbox.is_congested() && self.is_paced();
        while budget > 0 && matches!(self.qp.state, QpState::Rts | QpState::Sqd) {
            let Some(index) = self.next_request() else {
                return;
            };
            let requester = &self.qp.requester;
            let request = &requester.requests[index];
            if request.failure.is_some() {
                return self.retire();
            }
            if request.start == request.end {
                budget -= 1;
                self.retire();
                continue;
            }
            let done = requester.next - request.start;
            let span = match request.fetches() {
                true => (BURST - done % BURST).min(request.end - requester.next),
                false => 1,
            };
            let room = WINDOW.saturating_sub(requester.next - requester.oldest);
            // Devices keep the depth as a power of two, so 0 acts as 1.
            let depth = self.qp.settings.max_rd_atomic.max(1).into();
            let too_deep = request.fetches() && requester.fetches.len() >= depth;
            let fenced = request.work.fence && done == 0 && !requester.fetches.is_empty();
            if requester.resting || span > room || too_deep || fenced {
                return;
            }
            if congested {
                return self.outbox.hold_back(self.qp);
            }
            budget = budget.saturating_sub(span);
            match self.send_packet(index, span, budget == 0 || span == room) {
                Ok(()) => self.note_sent(index, span),
                Err(status) => self.qp.requester.requests[index].failure = Some(status),
            }
            self.retire();
        }
    }

    /// Whether its packets wait in another process's socket until they are acknowledged.
    pub(super) fn is_paced(&self) -> bool {
        let route = self.qp.settings.route.filter(|_| self.is_reliable());
        self.port.reach != super::Reach::Fabric
            && route.is_some_and(|route| route.destination != route.source)
    }

    /// The index of the request to work on, which may be a new one.
    fn next_request(&mut self) -> Option<usize> {
        let Requester { requests, next, .. } = &self.qp.requester;
        let index = requests.partition_point(|sent| sent.end <= *next);
        if index > 0 && requests[index - 1].failure.is_some() {
            return None;
        }
        if index < requests.len() {
            return Some(index);
        }
        let full = index >= self.qp.init.caps.max_send_wr as usize;
        if full || self.qp.state != QpState::Rts {
            return None;
        }
        let (start, work) = (*next, self.file.context.next_send(self.qp.init.number)?);
        let checked = self.check(&work);
        let packets = match checked {
            Ok(length) if work.operation != Operation::Nop => packets_for(length, self.mtu()),
            _ => 0,
        };
        self.worked = true;
        self.qp.requester.requests.push_back(Request {
            work,
            length: checked.unwrap_or(0),
            start,
            end: start + u64::from(packets),
            failure: checked.err(),
            inline: None,
        });
        Some(index)
    }

    /// A request's length, or why it cannot start.
    fn check(&self, work: &SendWork) -> Result<u32, Status> {
        let transport = self.qp.init.transport;
        let (segments, length) = match &work.payload {
            Payload::Segments(segments) => (Some(segments), total_length(segments)),
            Payload::Inline(bytes) => (None, bytes.len() as u64),
        };
        let longest = u64::from(self.model.limits.max_message_size);
        let can_fetch = transport == Transport::Rc && segments.is_some();
        let (possible, lengths, gathers) = match work.operation {
            Operation::Nop => return Ok(0),
            Operation::Invalid(status) => return Err(status),
            Operation::Send { .. } if transport == Transport::Ud => {
                (work.datagram.is_some(), 0..=self.mtu().into(), true)
            }
            Operation::Send { .. } | Operation::Write { .. } => {
                (transport != Transport::Ud, 0..=longest, true)
            }
            Operation::Read { .. } => (can_fetch, 0..=longest, false),
            Operation::CompareSwap { .. } | Operation::FetchAdd { .. } => {
                (can_fetch, ATOMIC_BYTES..=ATOMIC_BYTES, false)
            }
        };
        if !possible {
            Err(Status::LocalQpOperation)
        } else if !lengths.contains(&length) {
            Err(Status::LocalLength)
        } else if gathers && segments.is_some_and(|list| !self.domain().can_gather(list)) {
            Err(Status::LocalProtection)
        } else {
            Ok(length as u32)
        }
    }

    /// Sends a request's next packet, which takes `span` sequence numbers.
    fn send_packet(&mut self, index: usize, span: u64, pausing: bool) -> Result<(), Status> {
        let (psn, request) = (self.qp.requester.next, &self.qp.requester.requests[index]);
        let work = &request.work;
        let offset = (psn - request.start) as u32 * self.mtu();
        let length = (request.length - offset).min(span as u32 * self.mtu());
        let (first, last) = (psn == request.start, psn + span == request.end);
        let whole = |kind, remote| Header {
            remote,
            ..self.header(kind, psn as u32)
        };
        let part = |kind, remote, immediate: Option<u32>| Header {
            first,
            last,
            length: request.length,
            immediate: immediate.filter(|_| last),
            solicited: work.solicited && last && (kind == Kind::Send || immediate.is_some()),
            ..whole(kind, remote)
        };
        let mut header = match work.operation {
            Operation::Send { immediate } => {
                part(Kind::Send, Remote { address: 0, key: 0 }, immediate)
            }
            Operation::Write { remote, immediate } => part(Kind::Write, remote, immediate),
            Operation::Read { mut remote } => {
                remote.address = remote.address.wrapping_add(offset.into());
                Header {
                    length,
                    ..whole(Kind::Read, remote)
                }
            }
            Operation::CompareSwap {
                remote,
                compare,
                swap,
            } => Header {
                compare,
                operand: swap,
                ..whole(Kind::CompareSwap, remote)
            },
            Operation::FetchAdd { remote, add } => Header {
                operand: add,
                ..whole(Kind::FetchAdd, remote)
            },
            Operation::Nop | Operation::Invalid(_) => return Err(Status::LocalQpOperation),
        };
        header.ack_request = self.is_reliable() && (header.last || pausing);
        let mut route = self.qp.settings.route;
        if let Some(datagram) = work.datagram.filter(|_| header.transport == Transport::Ud) {
            let own_qkey = datagram.qkey.cast_signed() < 0;
            header.qkey = if own_qkey {
                self.qp.settings.qkey
            } else {
                datagram.qkey
            };
            (header.qp, header.source_qp) = (datagram.qp, self.qp.init.number);
            header.service_level = datagram.address.service_level;
            header.global = self.port.sends_grh(&datagram.address)
                || self.port.link == Link::Ethernet && self.model.quirks.datagrams_are_roce_v1;
            route = self.port.route(&datagram.address).ok();
        }
        let carried = if request.fetches() {
            0
        } else {
            length as usize
        };
        let (mut bytes, payload) = header.encode(carried);
        match &work.payload {
            Payload::Segments(list) => self.domain().gather(list, offset, &mut bytes[payload])?,
            Payload::Inline(data) => {
                bytes[payload].copy_from_slice(&data[offset as usize..][..carried]);
            }
        }
        self.send_along(route, bytes);
        Ok(())
    }

    fn note_sent(&mut self, index: usize, span: u64) {
        if self.is_paced() {
            self.outbox.sent(span, self.now);
        }
        let (reliable, deadline) = (self.is_reliable(), self.ack_deadline());
        let requester = &mut self.qp.requester;
        requester.next += span;
        requester.unsent = requester.unsent.max(requester.next);
        if requester.requests[index].fetches() {
            requester.fetches.push_back(requester.next);
        }
        match reliable {
            true => requester.deadline = requester.deadline.or(deadline),
            false => requester.oldest = requester.next,
        }
    }
}
