//! Posting requests as slots and credits allow, and finishing them.

use std::task::{Poll, Waker};

use smallvec::SmallVec;

use super::{Common, Connection, Sending};
use crate::connection::end::End;
use crate::connection::waiters::Place;
use crate::connection::wire::Control;
use crate::types::error::{Error, Refused, Result};
use crate::verbs::narrow::{Local, Parts};
use crate::{Buffers, Cause, Completion, PostError, PostErrorKind};

pub(super) const POST: &str = "post the request";
const FINISH: &str = "finish the request";

/// A request in the send queue.
#[derive(Clone, Copy)]
pub(super) struct Posted {
    pub owner: Owner,
    /// Its buffer is a staging buffer.
    pub is_staged: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Owner {
    /// A request with this ticket.
    Request(usize),
    /// Bytes of a stream, for which nobody waits.
    Stream,
    Finish,
    /// Any other control message, or a probe.
    Library,
}

/// A request in the backlog. A slice waits unregistered, so that a slow reader pins no memory here.
pub(super) type Deferred = Parts<Payload>;

pub(super) enum Payload {
    Registered(Buffers),
    Copied(SmallVec<[u8; 64]>),
}

/// What a request must wait for before it can be started.
#[derive(Clone, Copy)]
pub(in crate::connection) enum Wait {
    /// Only for room: the backlog can hold it.
    Room,
    /// Until it can be posted at once, because it borrows its memory.
    Posting { takes_receive: bool },
}

impl Connection {
    /// Fails if nothing more can be started.
    #[cold]
    pub(super) fn check_can_start(&self) -> Result<()> {
        match self.end {
            Some(end) => Err(end.error(POST)),
            None if self.sending != Sending::Open => Err(End::Closed.error(POST)),
            None => Ok(()),
        }
    }

    #[inline(always)]
    fn has_slot(&self) -> bool {
        self.posted.len() < self.depth
    }

    #[inline(always)]
    pub(super) fn can_post(&self, takes_receive: bool) -> bool {
        self.has_slot() && self.backlog.is_empty() && (self.credits > 0 || !takes_receive)
    }

    /// Ready once [`start`](Self::start) may be called.
    #[inline(always)]
    pub fn poll_start(
        &mut self,
        wait: Wait,
        place: &mut Place,
        waker: &Waker,
        common: &mut Common,
    ) -> Poll<Result<()>> {
        self.watch_progress(common);
        let is_over = self.end.is_some() || self.sending != Sending::Open;
        let (is_ready, waiters) = match wait {
            Wait::Room => (self.unfinished < self.depth, &mut self.await_room),
            Wait::Posting { takes_receive } => {
                (self.can_post(takes_receive), &mut self.await_posting)
            }
        };
        if is_ready || is_over {
            waiters.finish(place);
            return Poll::Ready(if is_over {
                self.check_can_start()
            } else {
                Ok(())
            });
        }
        waiters.wait(place, waker);
        Poll::Pending
    }

    /// Posts the request or adds it to the backlog, and gives its ticket.
    #[inline(always)]
    pub fn start<L: Local>(
        &mut self,
        request: Parts<L>,
        common: &mut Common,
    ) -> Result<usize, Refused<Buffers>> {
        let length = request.local.length();
        if length > self.max_message
            && let Some(kind) = self.refuse_length(length, request.is_send())
        {
            let buffers = request.local.into_buffers();
            return Err(Refused::new(Error::NotPosted { kind }, buffers));
        }
        let is_too_long = |bytes: &[u8]| bytes.len() > self.max_inline;
        let needs_copy = request.local.inline().is_some_and(is_too_long);
        if !self.can_post(request.takes_receive()) || needs_copy {
            let bytes = request.local.inline();
            return match bytes {
                Some(bytes) => self.start_slice(request.with(bytes), common),
                None => {
                    let request = request.map(|local| Payload::Registered(local.into_buffers()));
                    Ok(self.defer(request, common))
                }
            };
        }
        let (takes_receive, is_send) = (request.takes_receive(), request.is_send());
        self.pair().post(request).map_err(refused)?;
        let ticket = common.requests.start();
        self.unfinished += 1;
        self.record(Owner::Request(ticket), false, takes_receive);
        self.counters.bytes_sent += if is_send { length as u64 } else { 0 };
        Ok(ticket)
    }

    /// A WRITE is not limited by the peer's receives.
    #[cold]
    fn refuse_length(&mut self, length: usize, is_send: bool) -> Option<PostErrorKind> {
        let limit = self.pair().max_message();
        if is_send && self.max_message < limit {
            let limit = self.max_message;
            return Some(PostErrorKind::TooLongForPeer { length, limit });
        }
        (length > limit).then_some(PostErrorKind::MessageTooLong { length, limit })
    }

    fn start_slice(
        &mut self,
        request: Parts<&[u8]>,
        common: &mut Common,
    ) -> Result<usize, Refused<Buffers>> {
        if self.can_post(request.takes_receive()) {
            let ticket = common.requests.next_ticket();
            if self.post_slice(request, Owner::Request(ticket), common)? {
                self.unfinished += 1;
                return Ok(common.requests.start());
            }
        }
        let request = request.map(|bytes| Payload::Copied(SmallVec::from_slice(bytes)));
        Ok(self.defer(request, common))
    }

    fn defer(&mut self, request: Deferred, common: &mut Common) -> usize {
        let ticket = common.requests.start();
        self.backlog.push_back((ticket, request));
        self.unfinished += 1;
        self.is_blocked = true;
        ticket
    }

    #[inline(always)]
    pub(super) fn record(&mut self, owner: Owner, is_staged: bool, uses_credit: bool) {
        self.posted.push_back(Posted { owner, is_staged });
        self.credits -= usize::from(uses_credit);
    }

    /// There must be a slot, and a credit if it needs one. False if it has to wait for a staging
    /// buffer.
    fn post_slice(
        &mut self,
        request: Parts<&[u8]>,
        owner: Owner,
        common: &mut Common,
    ) -> Result<bool, Refused<Buffers>> {
        let bytes = request.local;
        let is_staged = bytes.len() > self.max_inline;
        if is_staged {
            let taken = self.take_staging(bytes.len(), common);
            let Some(mut copy) = taken.map_err(|error| Refused::new(error, Buffers::new()))? else {
                return Ok(false);
            };
            copy.extend_from_slice(bytes).expect("it was taken to fit");
            if let Err(error) = self.pair().post(request.with(copy)) {
                let kind = error.kind();
                common.staging.give_back(&self.domain, error.into_buffer());
                return Err(Refused::new(Error::NotPosted { kind }, Buffers::new()));
            }
        } else {
            self.pair().post(request).map_err(refused)?;
        }
        let is_the_programs = matches!(owner, Owner::Request(_));
        self.record(owner, is_staged, is_the_programs && request.takes_receive());
        if is_the_programs && request.is_send() {
            self.counters.bytes_sent += bytes.len() as u64;
        }
        Ok(true)
    }

    /// With `None`, the engine calls [`resume_staging`](Self::resume_staging) later.
    pub(super) fn take_staging(
        &mut self,
        length: usize,
        common: &mut Common,
    ) -> Result<Option<crate::Buffer>> {
        let is_first = !self.posted.iter().rev().any(|posted| posted.is_staged);
        let taken = common.staging.take(&self.domain, length, is_first)?;
        if taken.is_none() && !std::mem::replace(&mut self.awaits_staging, true) {
            common.await_staging.push_back(self.key);
        }
        Ok(taken)
    }

    /// False if it still has to wait.
    pub fn resume_staging(&mut self, common: &mut Common) -> bool {
        self.awaits_staging = false;
        self.advance(common);
        !self.awaits_staging
    }

    /// False if it cannot be posted now.
    fn post_control(&mut self, control: Control, common: &mut Common) -> bool {
        let uses_credit = !matches!(control, Control::Grant(_));
        let can_post = self.end.is_none() && self.has_slot() && (self.credits > 0 || !uses_credit);
        let Some(peer) = self.peer.filter(|_| can_post) else {
            return false;
        };
        let owner = match control {
            Control::Finish => Owner::Finish,
            _ => Owner::Library,
        };
        let bytes = control.encode(peer.marker);
        let posted = self.post_slice(Parts::send(&bytes[..]), owner, common);
        let is_posted = posted.unwrap_or_else(|_| {
            self.end(End::OutOfMemory, common);
            false
        });
        self.credits -= usize::from(is_posted && uses_credit);
        is_posted
    }

    /// Posts whatever has been waiting and now can be. Grants come first, since the peer's
    /// progress must not depend on this end's.
    pub fn advance(&mut self, common: &mut Common) {
        if self.end.is_some() {
            return;
        }
        let mut is_blocked = false;
        if let Some(credits) = self.marker.and_then(|_| self.receiver.due_grant()) {
            match self.post_control(Control::Grant(credits), common) {
                true => self.receiver.granted(credits),
                false => is_blocked = true,
            }
        }
        if self.wants_probe && self.has_slot() && self.end.is_none() {
            self.wants_probe = false;
            if self.pair().post(Parts::probe()).is_ok() {
                self.record(Owner::Library, false, false);
            }
        }
        while self.post_deferred(common) {}
        if self.owes_finish() && self.post_control(Control::Finish, common) {
            self.sending = Sending::FinishPosted;
        }
        while self.to_return > 0 && self.post_control(Control::Return, common) {
            self.to_return -= 1;
        }
        self.is_blocked = is_blocked
            || self.wants_probe
            || !self.backlog.is_empty()
            || self.to_return > 0
            || self.sending == Sending::Finishing
            || self.is_closing;
        self.await_posting.wake_all();
        self.finish_closing(common);
    }

    /// Posts the oldest request of the backlog, if it can be.
    fn post_deferred(&mut self, common: &mut Common) -> bool {
        let is_postable = self.backlog.front().is_some_and(|(_, request)| {
            self.has_slot() && (self.credits > 0 || !request.takes_receive())
        });
        let Some((ticket, request)) = is_postable.then(|| self.backlog.pop_front()).flatten()
        else {
            return false;
        };
        let owner = Owner::Request(ticket);
        let (request, payload) = request.replace(());
        let posted = match payload {
            Payload::Registered(buffers) => {
                let length = buffers.total_len() as u64;
                let posted = self.pair().post(request.with(buffers));
                posted.map_err(refused).map(|()| {
                    self.record(owner, false, request.takes_receive());
                    self.counters.bytes_sent += if request.is_send() { length } else { 0 };
                })
            }
            Payload::Copied(bytes) => {
                match self.post_slice(request.with(&bytes[..]), owner, common) {
                    Ok(false) => {
                        let request = request.with(Payload::Copied(bytes));
                        self.backlog.push_front((ticket, request));
                        return false;
                    }
                    posted => posted.map(drop),
                }
            }
        };
        if let Err(refusal) = posted {
            self.finish_request(ticket, Err(refusal), common);
        }
        true
    }

    #[inline(always)]
    pub fn complete_send(&mut self, mut completion: Completion, common: &mut Common) {
        let Some(Posted { owner, is_staged }) = self.posted.pop_front() else {
            return;
        };
        if is_staged {
            let buffer = completion.buffers_mut().pop_front();
            common.staging.give_back(&self.domain, buffer);
        }
        if let Err(failure) = completion.outcome() {
            let reason = match (owner, failure.cause()) {
                // The program has no request to blame, as when TCP finds the machine gone.
                (Owner::Library, Cause::RetriesExceeded) => End::PeerLost,
                _ => End::Failed(failure),
            };
            self.end(reason, common);
            return self.fail_request(owner, completion.into_buffers(), common);
        }
        match owner {
            Owner::Request(ticket) => {
                self.counters.requests_completed += 1;
                self.watch_progress(common);
                self.finish_request(ticket, Ok(completion), common);
            }
            Owner::Stream => {
                self.counters.requests_completed += 1;
                self.watch_progress(common);
                self.unfinished -= 1;
            }
            Owner::Finish => {
                self.sending = Sending::Finished;
                self.await_close.wake_all();
            }
            Owner::Library => self.watch.acknowledged += 1,
        }
        if self.is_blocked || !self.await_posting.is_empty() {
            self.after_blocked_completion(common);
        }
    }

    fn after_blocked_completion(&mut self, common: &mut Common) {
        self.advance(common);
        if self.departure.is_some() || self.is_abandoned {
            self.request_attention(common);
        }
    }

    #[inline(always)]
    fn finish_request(
        &mut self,
        ticket: usize,
        outcome: Result<Completion, Refused<Buffers>>,
        common: &mut Common,
    ) {
        self.unfinished -= 1;
        self.has_lost_request |= outcome.is_err();
        common.requests.finish(ticket, outcome);
        self.await_room.wake_one();
    }

    /// It has ended.
    #[cold]
    fn fail_request(&mut self, owner: Owner, buffers: Buffers, common: &mut Common) {
        match owner {
            Owner::Request(ticket) => {
                let error = self.end.unwrap_or(End::RuntimeStopped).error(FINISH);
                self.finish_request(ticket, Err(Refused::new(error, buffers)), common);
            }
            Owner::Stream => {
                self.unfinished -= 1;
                self.has_lost_request = true;
            }
            Owner::Finish | Owner::Library => {}
        }
        if self.posted.is_empty() {
            self.await_close.wake_all();
            self.request_attention(common);
        }
    }

    /// Hands back the requests that were never posted.
    pub(super) fn fail_backlog(&mut self, common: &mut Common) {
        while let Some((ticket, request)) = self.backlog.pop_front() {
            let buffers = match request.local {
                Payload::Registered(buffers) => buffers,
                Payload::Copied(_) => Buffers::new(),
            };
            self.fail_request(Owner::Request(ticket), buffers, common);
        }
    }

    /// For when no completion will come. The device keeps the buffers.
    pub(super) fn fail_posted(&mut self, common: &mut Common) {
        while let Some(posted) = self.posted.pop_front() {
            if posted.is_staged {
                common.staging.give_back(&self.domain, None);
            }
            self.fail_request(posted.owner, Buffers::new(), common);
        }
    }
}

#[cold]
fn refused(error: PostError) -> Refused<Buffers> {
    let kind = error.kind();
    Refused::new(Error::NotPosted { kind }, error.into_buffers())
}
