//! Making up sends and receives.

use rdma_providers::driver::Transport;
use rdma_providers::work::Segment;
use rdma_sys::DriverKind;
use rdma_sys::abi::{send_flag, wr_opcode::*};

use super::Script;
use crate::step::{Request, Step};

const DATAGRAM_PREFIX: u32 = 40;
/// The smallest active MTU of any variant.
const LONGEST_DATAGRAM: u32 = 1024;
const ATOMIC_BYTES: u32 = 8;
/// Asks for the sender's Q_Key, which the peer then refuses.
const OWN_Q_KEY: u32 = 1 << 31;
/// Flipping these bits makes a key wrong.
const WRONG_KEY: u32 = 0x0055_5500;

impl Script {
    /// Posts a batch, and first the receives that it needs.
    pub(super) fn post_sends(&mut self, qp: usize) {
        let spec = self.qps[qp].spec;
        if self.qps[qp].sends.len() == spec.depth as usize {
            self.drain();
        }
        let room = spec.depth - self.qps[qp].sends.len() as u32;
        let wanted = if self.is_marathon {
            room
        } else {
            self.pick(&[1, 1, 1, 2, 3, 8, 40])
        };
        let count = wanted.min(room);
        let missing = count.saturating_sub(self.receives_of(qp ^ 1).unclaimed);
        self.post_receives(qp ^ 1, missing);

        let mut batch = Vec::new();
        for position in 0..count {
            let Some(opcode) = self.opcode(qp) else { break };
            let mut request = self.send(qp, opcode);
            // A queue that is full of unsignalled requests never empties.
            if position + 1 == room {
                request.flags |= send_flag::SIGNALED;
            }
            let fetched = request.segments.iter().filter(|_| opcode >= RDMA_READ);
            self.qps[qp]
                .sends
                .push_back((request.id, fetched.copied().collect()));
            batch.push(request);
        }
        if batch.len() == 1 && !self.may_post_alone(qp) {
            self.qps[qp].sends.pop_back();
            batch.clear();
        }
        if batch.is_empty() {
            return self.drain();
        }
        self.qps[qp].posted = self.qps[qp].posted.wrapping_add(batch.len() as u16);
        let signal_late = self.rng.bool();
        self.step(Step::Send {
            qp,
            batch,
            signal_late,
        });
        self.finish_direct_wqe(qp);
    }

    /// An opcode for which the peer has a receive, if it needs one.
    fn opcode(&mut self, qp: usize) -> Option<u32> {
        let transport = self.qps[qp].spec.transport;
        let opcode = match transport {
            _ if self.is_marathon => SEND,
            Transport::Rc => self.rng.u32(RDMA_WRITE..=ATOMIC_FETCH_AND_ADD),
            Transport::Uc => self.rng.u32(RDMA_WRITE..=SEND_WITH_IMM),
            Transport::Ud | Transport::Srd => self.rng.u32(SEND..=SEND_WITH_IMM),
        };
        if matches!(opcode, SEND | SEND_WITH_IMM | RDMA_WRITE_WITH_IMM) {
            let unclaimed = &mut self.receives_of(qp ^ 1).unclaimed;
            if let Some(left) = unclaimed.checked_sub(1) {
                *unclaimed = left;
            } else if !self.is_faulty() {
                return (transport != Transport::Ud).then_some(RDMA_WRITE);
            }
        }
        Some(opcode)
    }

    fn send(&mut self, qp: usize, opcode: u32) -> Request {
        let (spec, peer) = (self.qps[qp].spec, &self.qps[qp ^ 1]);
        let mut request = Request {
            opcode,
            key: self.port.rkey,
            ..Default::default()
        };
        let mut longest = self.longest_message;
        if spec.transport == Transport::Ud {
            (request.queue_pair, request.key) = (peer.number, peer.q_key);
            if self.chance(0.1) {
                request.key |= OWN_Q_KEY;
            }
            request.address = self.rng.usize(..self.addresses);
            longest = longest.min(LONGEST_DATAGRAM);
        }
        let signaled = if self.is_marathon { 0.05 } else { 0.5 };
        for (flag, probability) in [
            (send_flag::SIGNALED, signaled),
            (send_flag::SOLICITED, 0.2),
            (send_flag::FENCE, 0.2),
        ] {
            request.flags |= if self.chance(probability) { flag } else { 0 };
        }
        if opcode < RDMA_READ && spec.inline > 0 && self.chance(0.4) {
            request.flags |= send_flag::INLINE;
            // Only a SEND must fit a receive.
            longest = if opcode < SEND {
                spec.inline
            } else {
                longest.min(spec.inline)
            };
            if self.family == DriverKind::Hns {
                longest = longest.min(self.qps[qp].path_mtu);
            }
        }
        let shortest = u32::from(request.flags & send_flag::INLINE != 0);
        let length = match self.rng.u32(..8) {
            _ if opcode > RDMA_READ => ATOMIC_BYTES,
            0 => shortest,
            1 => longest,
            2..5 => self.rng.u32(1..=longest.min(70)),
            _ => self.rng.u32(1..=longest),
        };
        let most = if opcode > RDMA_READ { 1 } else { spec.segments };
        request.segments = self.cut(length, most);
        request.remote_address = self.place(length) & !u64::from(ATOMIC_BYTES - 1);
        (request.id, request.immediate) = (self.new_id(), self.rng.u32(..));
        (request.compare_or_add, request.swap) = (self.rng.u64(..), self.rng.u64(..));
        if self.is_faulty() {
            match (self.rng.u32(..4), request.segments.last_mut()) {
                (0, Some(segment)) => segment.key ^= WRONG_KEY,
                (1, _) => request.remote_address = self.rng.u64(..),
                (2, _) => request.remote_address += 1,
                _ => request.key ^= WRONG_KEY,
            }
        }
        request
    }

    /// Posts up to `wanted` receives, as one batch.
    pub(super) fn post_receives(&mut self, qp: usize, wanted: u32) {
        let own = self.qps[qp].spec.receives;
        let size = own.or(self.shared_size).unwrap();
        let receives = self.receives_of(qp);
        let count = wanted.min(size.depth - receives.outstanding);
        receives.outstanding += count;
        receives.unclaimed += count;
        let receive = |_| {
            let mut length = DATAGRAM_PREFIX + self.longest_message + self.rng.u32(..40);
            if self.is_faulty() {
                length = self.pick(&[0, length / 4]);
            }
            Request {
                id: self.new_id(),
                segments: self.cut(length, size.segments),
                ..Default::default()
            }
        };
        let batch: Vec<_> = (0..count).map(receive).collect();
        if !batch.is_empty() {
            self.step(Step::Receive {
                qp: own.map(|_| qp),
                batch,
            });
        }
    }

    fn new_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id
    }

    /// An address that `length` bytes fit after.
    fn place(&mut self, length: u32) -> u64 {
        self.rng
            .u64(self.memory.start..self.memory.end - u64::from(length))
    }

    /// `length` bytes in at most `most` segments, none of them empty.
    fn cut(&mut self, mut length: u32, most: u32) -> Vec<Segment> {
        let any = self.rng.u32(1..=most);
        let count = self.pick(&[1, any, most]).min(length);
        let segment = |after: u32| {
            let piece = if after == 0 {
                length
            } else {
                self.rng.u32(1..=length / (after + 1))
            };
            length -= piece;
            Segment {
                address: self.place(piece),
                length: piece,
                key: self.port.lkey,
            }
        };
        (0..count).rev().map(segment).collect()
    }
}
