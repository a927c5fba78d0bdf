//! Answering requests in order: READ data, atomic results and acknowledgements.

use super::requester::WINDOW;
use super::{Turn, packets_for};
use crate::frontend::{QpState, Remote};
use crate::wire::{Header, Kind, Nak, Syndrome, distance};
use rdma_sys::abi::{Access, event};

#[derive(Clone, Copy)]
pub(super) enum Answer {
    Read {
        remote: Remote,
        length: u32,
    },
    /// What the atomic found. A repeated request gets this again, and changes nothing.
    Atomic(u64),
}

/// A READ or an atomic that has been accepted.
#[derive(Clone, Copy)]
pub(super) struct Fetch {
    /// The sequence numbers that it was first given.
    start: u32,
    packets: u32,
    /// What is being sent, and from which sequence number: a repeat may ask only for the end.
    answer: Answer,
    psn: u32,
    /// How many packets of that have gone; `None` once all have.
    progress: Option<u32>,
    /// Whether it has been answered in full at least once.
    pub answered: bool,
}

impl Fetch {
    pub fn new(psn: u32, packets: u32, answer: Answer) -> Self {
        Self {
            start: psn,
            packets,
            answer,
            psn,
            progress: Some(0),
            answered: false,
        }
    }
}

impl Turn<'_> {
    /// Answers a repeated READ or atomic again. One that is forgotten or differs is dropped.
    pub(super) fn repeat(&mut self, header: &Header) {
        let packets = packets_for(header.length, self.mtu());
        let earlier = self.qp.responder.fetches.iter_mut().find(|fetch| {
            let skipped = u32::try_from(distance(header.psn, fetch.start));
            skipped.is_ok_and(|skipped| skipped + packets <= fetch.packets)
        });
        let Some(fetch) = earlier else {
            return;
        };
        match (&mut fetch.answer, header.kind) {
            (Answer::Read { remote, length }, Kind::Read) if remote.key == header.remote.key => {
                (*remote, *length) = (header.remote, header.length);
            }
            (Answer::Atomic(_), Kind::CompareSwap | Kind::FetchAdd) => {}
            _ => return,
        }
        (fetch.psn, fetch.progress) = (header.psn, Some(0));
    }

    /// Sends up to a window of responses, and after the last of them any acknowledgement.
    pub(super) fn reply(&mut self) {
        let mut budget = WINDOW;
        for index in 0..self.qp.responder.fetches.len() {
            while let fetch = self.qp.responder.fetches[index]
                && let Some(sent) = fetch.progress
            {
                if budget == 0 || self.qp.state == QpState::Error {
                    return;
                }
                budget -= 1;
                let last = self.send_answer(&fetch, sent);
                let fetch = &mut self.qp.responder.fetches[index];
                fetch.progress = (!last).then_some(sent + 1);
                fetch.answered |= last;
            }
        }
        if let Some(syndrome) = self.qp.responder.verdict.take() {
            let behind = u32::from(syndrome == Syndrome::Ack);
            self.send_verdict(self.qp.responder.expected.wrapping_sub(behind), syndrome);
        }
    }

    /// Sends the packet that follows `sent` others, and says whether it was the last.
    fn send_answer(&mut self, fetch: &Fetch, sent: u32) -> bool {
        let psn = fetch.psn + sent;
        let (remote, length) = match fetch.answer {
            Answer::Read { remote, length } => (remote, length),
            Answer::Atomic(operand) => {
                self.send(
                    Header {
                        operand,
                        ..self.header(Kind::AtomicAck, psn)
                    }
                    .encode(0)
                    .0,
                );
                return true;
            }
        };
        let offset = sent * self.mtu();
        let (first, last) = (sent == 0, length - offset <= self.mtu());
        let header = Header {
            first,
            last,
            ..self.header(Kind::ReadResponse, psn)
        };
        let (mut bytes, payload) = header.encode((length - offset).min(self.mtu()) as usize);
        // The key is checked for each packet, since it can be withdrawn at any time.
        match self
            .domain()
            .find(remote, length as usize, Access::REMOTE_READ)
        {
            Some((memory, start)) => memory.read(start + offset as usize, &mut bytes[payload]),
            None if length == 0 => {}
            None => {
                self.send_verdict(psn, Syndrome::Nak(Nak::RemoteAccess));
                // A stray copy of a request that succeeded must not break the connection.
                if !fetch.answered {
                    self.break_down(event::QP_ACCESS_ERR);
                }
                return true;
            }
        }
        self.send(bytes);
        last
    }

    fn send_verdict(&mut self, psn: u32, syndrome: Syndrome) {
        self.send(
            Header {
                syndrome,
                ..self.header(Kind::Ack, psn)
            }
            .encode(0)
            .0,
        );
    }
}
