//! EFA's two transports: SRD, and UD. This is a model of their published behaviour.
//!
//! Each packet of a request is delivered once and answered on its own, so nothing keeps requests in
//! order. Unless the device was asked not to, the model goes further, and shuffles the requests of
//! a queue pair, the packets of a request and the completions of receives. The shuffling takes
//! rounds and no time, so a paused fabric finishes it without its clock.

mod request;
mod requester;
mod responder;

use std::net::IpAddr;

use rdma_providers::efa::layout::status;
use rustc_hash::FxHashMap;

use self::requester::Requester;
use super::{Nic, Turn};
use crate::frontend::{Outcome, QpState};
use crate::wire::srd::{Header, opcode};
use crate::wire::{Envelope, Frame};

/// How many packets a queue pair may have on their way to one peer.
const LANES: usize = 16;

/// What all of a device's queue pairs share.
pub(super) struct Device {
    /// `None` keeps everything in order.
    shuffler: Option<fastrand::Rng>,
    next_sequence: u64,
    /// The latest packet on each lane of each remote queue pair, and its status. It outlives the
    /// queue pair that was addressed, so that a late copy cannot reach a successor.
    answered: FxHashMap<(IpAddr, u16, u8), (u64, u8)>,
}

impl Device {
    pub fn new(reorders: bool, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            next_sequence: random.u64(..),
            shuffler: reorders.then_some(random),
            answered: FxHashMap::default(),
        }
    }

    /// One of `count` places: the first, unless the device reorders.
    fn pick(&mut self, count: usize) -> usize {
        self.shuffler.as_mut().map_or(0, |rng| rng.usize(..count))
    }

    fn shuffle<T>(&mut self, items: &mut [T]) {
        if let Some(random) = &mut self.shuffler {
            random.shuffle(items);
        }
    }
}

/// A queue pair's work in progress.
#[derive(Default)]
pub(super) struct Queues {
    requester: Requester,
    /// The cookies and outcomes of this round's receives.
    arrivals: Vec<(u64, Outcome)>,
}

impl Queues {
    pub fn is_sending(&self) -> bool {
        self.requester.is_busy()
    }
}

impl Turn<'_> {
    /// Does a bounded share of the queue pair's work, short of flushing what it has not started.
    pub(super) fn run_srd(&mut self) {
        self.complete_arrivals();
        if matches!(self.qp.state, QpState::Rts | QpState::Sqd) {
            self.send_requests();
        }
        if matches!(self.qp.state, QpState::Sqe | QpState::Error) {
            self.flush_requests();
        }
    }

    fn send_srd(&mut self, peer: IpAddr, bytes: Vec<u8>) {
        self.worked = true;
        if self.port.up {
            self.counters.packets_sent += 1;
            let envelope = Envelope::new(self.port.home, peer);
            self.outbox.frames.push(Frame { envelope, bytes });
        }
    }
}

impl Nic {
    /// Takes a packet, and returns the queue pair that it is for.
    pub(super) fn receive_srd(&mut self, peer: IpAddr, bytes: &[u8]) -> Option<u32> {
        /// A sequence number further behind than this is a new device's, at the same address.
        const OLDEST: u64 = 1 << 32;
        let (header, payload) = Header::parse(bytes)?;
        if header.opcode == opcode::ANSWER {
            let number = header.requester.get().into();
            self.turn(number, |turn| turn.take_answer(peer, &header, payload));
            return Some(number);
        }
        let number = header.responder.get().into();
        let lane = (peer, header.requester.get(), header.lane % LANES as u8);
        let is_reliable = header.opcode != opcode::DATAGRAM;
        let sequence = header.sequence.get();
        let latest = self.srd.answered.get(&lane).filter(|_| is_reliable);
        let mut verdict = Err(status::BAD_QUEUE_PAIR);
        match latest.map(|(latest, code)| (latest.wrapping_sub(sequence), *code)) {
            Some((1..OLDEST, _)) => return None,
            // A READ's data is not kept, so it is read again.
            Some((0, code)) if header.opcode != opcode::READ => verdict = Err(code),
            _ => {
                self.turn(number, |turn| {
                    verdict = turn.respond(peer, &header, payload)
                });
            }
        }
        if is_reliable {
            let code = verdict.as_ref().err().copied().unwrap_or(status::OK);
            self.srd.answered.insert(lane, (sequence, code));
            let answer = Header {
                opcode: opcode::ANSWER,
                status: code,
                ..header
            };
            let mut bytes = answer.encode(0);
            bytes.extend(verdict.unwrap_or_default());
            let envelope = Envelope::new(self.port.home, peer);
            self.outbox.frames.push(Frame { envelope, bytes });
        }
        Some(number)
    }
}
