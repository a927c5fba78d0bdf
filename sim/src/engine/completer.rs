//! Taking acknowledgements and responses, retrying, and completing sends in order.

use rdma_sys::timers::{ack_timeout, rnr_delay};

use super::{Time, Turn};
use crate::frontend::{Operation, Outcome, Payload, QpState, Queue, Status};
use crate::wire::{Kind, Nak, Packet, Syndrome, distance};

/// As a number of RNR retries, this means no limit.
const FOR_EVER: u8 = 7;

impl Turn<'_> {
    /// When a packet sent now counts as lost; `None` for never.
    pub(super) fn ack_deadline(&self) -> Option<Time> {
        // Like any device this has a shortest timeout. A peer in another process needs time to be
        // scheduled; one in the same fabric answers within two rounds.
        let shortest = Time::from_millis(if self.is_paced() { 32 } else { 2 });
        ack_timeout(self.qp.settings.timeout).map(|timeout| self.now + timeout.max(shortest))
    }

    pub(super) fn check_timer(&mut self) {
        let requester = &mut self.qp.requester;
        let expired = requester.deadline.take_if(|deadline| *deadline <= self.now);
        if expired.is_some() && !std::mem::take(&mut requester.resting) {
            self.counters.ack_timeouts += 1;
            self.retry();
        }
    }

    pub(super) fn take_response(&mut self, packet: &Packet<'_>) {
        let (header, requester) = (&packet.header, &self.qp.requester);
        let ahead = u64::try_from(distance(header.psn, requester.oldest as u32));
        let psn = ahead.map(|ahead| requester.oldest + ahead);
        let Some(psn) = psn.ok().filter(|psn| *psn < requester.unsent) else {
            return;
        };
        // Every response acknowledges what came before it.
        let inclusive = header.kind == Kind::Ack && header.syndrome == Syndrome::Ack;
        let complete = self.acknowledge(psn + u64::from(inclusive));
        if self.qp.state == QpState::Error {
            return;
        }
        match header.syndrome {
            _ if !complete => self.recover(),
            Syndrome::Ack if inclusive => {}
            Syndrome::Ack => match self.take_data(packet) {
                Ok(()) => self.advance(psn + 1),
                Err(status) => self.fail(status),
            },
            Syndrome::NotReady(timer) => self.rest(timer),
            Syndrome::Nak(Nak::Sequence) => self.recover(),
            Syndrome::Nak(Nak::InvalidRequest) => self.fail(Status::RemoteInvalidRequest),
            Syndrome::Nak(Nak::RemoteAccess) => self.fail(Status::RemoteAccess),
            Syndrome::Nak(Nak::RemoteOperation) => self.fail(Status::RemoteOperation),
        }
    }

    /// Accepts that the responder has everything before `end`. False if that passes a READ or an
    /// atomic whose response has not come, and so was lost.
    fn acknowledge(&mut self, end: u64) -> bool {
        let requester = &self.qp.requester;
        let mut covered = requester
            .requests
            .iter()
            .take_while(|request| request.start < end);
        let waiting = covered.find(|request| request.fetches());
        let reached = waiting.map_or(end, |request| request.start.max(requester.oldest));
        self.advance(reached);
        reached == end
    }

    fn advance(&mut self, oldest: u64) {
        let (paced, deadline) = (self.is_paced(), self.ack_deadline());
        let requester = &mut self.qp.requester;
        if oldest <= requester.oldest {
            return;
        }
        if paced {
            self.outbox
                .acknowledged(oldest - requester.oldest, self.now);
        }
        requester.oldest = oldest;
        requester.next = requester.next.max(oldest);
        while requester
            .fetches
            .pop_front_if(|end| *end <= oldest)
            .is_some()
        {}
        (requester.retries, requester.rnr_retries) = (0, 0);
        (requester.resting, requester.recovering) = (false, false);
        requester.deadline = deadline.filter(|_| requester.next > oldest);
        self.retire();
    }

    /// Delivers the data for the oldest sequence number.
    fn take_data(&mut self, packet: &Packet<'_>) -> Result<(), Status> {
        let (mtu, header) = (self.mtu(), &packet.header);
        let inline_limit = self
            .file
            .context
            .inline_limit(self.qp.init.number, Queue::Send);
        let requester = &self.qp.requester;
        let request = requester.requests.front().ok_or(Status::BadResponse)?;
        let offset = (requester.oldest - request.start) as u32 * mtu;
        let found = header.operand.to_ne_bytes();
        let data = match (request.work.operation, header.kind) {
            (Operation::Read { .. }, Kind::ReadResponse) => packet.payload,
            (Operation::CompareSwap { .. } | Operation::FetchAdd { .. }, Kind::AtomicAck) => &found,
            _ => return Err(Status::BadResponse),
        };
        if data.len() != (request.length - offset).min(mtu) as usize {
            return Err(Status::BadResponse);
        }
        let whole = data.len() == request.length as usize;
        if whole && request.work.signalled && (1..=inline_limit).contains(&data.len()) {
            self.qp.requester.requests[0].inline = Some(data.to_vec());
        } else if let Payload::Segments(segments) = &request.work.payload {
            self.domain().scatter(segments, offset, data)?;
        }
        Ok(())
    }

    /// Completes the requests that are finished, oldest first.
    pub(super) fn retire(&mut self) {
        while matches!(self.qp.state, QpState::Rts | QpState::Sqd) {
            let requester = &mut self.qp.requester;
            if let Some(status) = requester
                .requests
                .front()
                .and_then(|request| request.failure)
            {
                return self.fail(status);
            }
            let finished = requester
                .requests
                .pop_front_if(|request| request.end <= requester.oldest);
            let Some(request) = finished else {
                return;
            };
            if request.work.signalled {
                let (operation, length) = (request.work.operation, request.length);
                let outcome = Outcome::Sent { operation, length };
                self.complete(
                    Queue::Send,
                    request.work.cookie,
                    outcome,
                    request.inline.as_deref(),
                );
            }
        }
    }

    /// Fails the oldest request. Only on RC does that stop the receive queue too.
    fn fail(&mut self, status: Status) {
        self.qp.state = if self.is_reliable() {
            QpState::Error
        } else {
            QpState::Sqe
        };
        if let Some(request) = self.qp.requester.requests.pop_front() {
            self.complete(
                Queue::Send,
                request.work.cookie,
                Outcome::Failed(status),
                None,
            );
        }
    }

    /// Retries after a sign of loss, unless that is already under way.
    fn recover(&mut self) {
        if !self.qp.requester.recovering && !self.qp.requester.resting {
            self.counters.sequence_errors += 1;
            self.retry();
        }
    }

    fn retry(&mut self) {
        if self.qp.requester.retries >= self.qp.settings.retry_count {
            return self.fail(Status::RetryExceeded);
        }
        self.qp.requester.retries += 1;
        self.qp.requester.recovering = true;
        self.go_back();
    }

    /// Waits for the responder to post a receive.
    fn rest(&mut self, timer: u8) {
        self.counters.rnr_naks_received += 1;
        let (requester, allowed) = (&mut self.qp.requester, self.qp.settings.rnr_retry);
        if requester.resting {
            return;
        }
        if allowed != FOR_EVER {
            if requester.rnr_retries >= allowed {
                return self.fail(Status::RnrRetryExceeded);
            }
            requester.rnr_retries += 1;
        }
        self.go_back();
        let requester = &mut self.qp.requester;
        (requester.resting, requester.retries) = (true, 0);
        requester.deadline = Some(self.now + rnr_delay(timer));
    }

    fn go_back(&mut self) {
        let paced = self.is_paced();
        let requester = &mut self.qp.requester;
        if paced {
            self.outbox
                .acknowledged(requester.next - requester.oldest, self.now);
        }
        requester.next = requester.oldest;
        requester.fetches.clear();
        requester.deadline = None;
    }
}
