//! The results of started requests, kept until their futures take them.

use std::task::{Poll, Waker};

use slab::Slab;

use crate::{Buffers, Completion, Refused};

pub(super) type Outcome = Result<Completion, Refused<Buffers>>;

enum Slot {
    Running(Option<Waker>),
    Finished(Outcome),
    /// Its future is gone.
    Abandoned,
}

#[derive(Default)]
pub(super) struct Requests(Slab<Slot>);

impl Requests {
    /// What [`start`](Self::start) will give.
    pub fn next_ticket(&self) -> usize {
        self.0.vacant_key()
    }

    #[inline(always)]
    pub fn start(&mut self) -> usize {
        self.0.insert(Slot::Running(None))
    }

    #[inline(always)]
    pub fn finish(&mut self, ticket: usize, outcome: Outcome) {
        let slot = &mut self.0[ticket];
        if let Slot::Running(waker) = slot {
            let waker = waker.take();
            *slot = Slot::Finished(outcome);
            if let Some(waker) = waker {
                waker.wake();
            }
        } else {
            self.0.remove(ticket);
        }
    }

    /// Once this is ready, the ticket is free for another request.
    #[inline(always)]
    pub fn poll(&mut self, ticket: usize, waker: &Waker) -> Poll<Outcome> {
        if let Slot::Running(waiting) = &mut self.0[ticket] {
            *waiting = Some(waker.clone());
            return Poll::Pending;
        }
        match self.0.remove(ticket) {
            Slot::Finished(outcome) => Poll::Ready(outcome),
            _ => unreachable!("an abandoned request has no future"),
        }
    }

    /// Gives the outcome if there is one, so that its buffers can be dropped with no lock held.
    pub fn abandon(&mut self, ticket: usize) -> Option<Outcome> {
        if let slot @ Slot::Running(_) = &mut self.0[ticket] {
            *slot = Slot::Abandoned;
            return None;
        }
        match self.0.remove(ticket) {
            Slot::Finished(outcome) => Some(outcome),
            _ => None,
        }
    }
}
