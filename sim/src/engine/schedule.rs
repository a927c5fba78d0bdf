//! Whose turn it is, and how much may be on its way.
//!
//! A doorbell register holds only its last store, and a receive posted in the error state rings
//! none. So besides the queue pairs that are known to have work, every round looks at the few that
//! were last in use and at a few of the rest, and after any doorbell the device stays awake until
//! it has looked at them all.

use super::requester::WINDOW;
use super::{QueuePair, Time};
use crate::wire::Frame;
use std::collections::{BTreeSet, VecDeque};

#[derive(Default)]
pub(super) struct Schedule {
    /// Those that may have work, in turn.
    pub ready: VecDeque<u32>,
    /// Those that have just taken packets, and may owe a reply.
    pub addressed: Vec<u32>,
    pub recent: VecDeque<u32>,
    pub alarms: BTreeSet<(Time, u32)>,
    /// All of them, and the last that the sweep looked at.
    pub all: BTreeSet<u32>,
    cursor: u32,
    /// How many the sweep must look at before the device is idle.
    pub unswept: usize,
}

impl Schedule {
    const RECENT: usize = 8;

    pub fn make_ready(&mut self, qp: &mut QueuePair) {
        if !std::mem::replace(&mut qp.ready, true) {
            self.ready.push_back(qp.init.number);
        }
    }

    pub fn note_use(&mut self, number: u32) {
        if !self.recent.contains(&number) {
            self.recent.truncate(Self::RECENT - 1);
            self.recent.push_front(number);
        }
    }

    /// Makes sure of a turn by the queue pair's deadline. An alarm that is early does no harm, so
    /// the deadline can move on with every acknowledgement at no cost.
    pub fn set_alarm(&mut self, qp: &mut QueuePair) {
        if let Some(deadline) = qp.requester.deadline
            && qp.alarm.is_none_or(|alarm| deadline < alarm)
        {
            self.clear_alarm(qp);
            qp.alarm = Some(deadline);
            self.alarms.insert((deadline, qp.init.number));
        }
    }

    pub fn clear_alarm(&mut self, qp: &mut QueuePair) {
        if let Some(alarm) = qp.alarm.take() {
            self.alarms.remove(&(alarm, qp.init.number));
        }
    }

    /// Adds the sweep's next `most` queue pairs to a list.
    pub fn sweep(&mut self, most: usize, list: &mut Vec<u32>) {
        let onward = self.all.range(self.cursor + 1..).chain(&self.all);
        for &number in onward.take(most.min(self.all.len())) {
            list.push(number);
            self.cursor = number;
        }
        self.unswept = self.unswept.saturating_sub(most);
    }
}

/// The packets of this round, and a limit on those that all queue pairs together have waiting in
/// other processes' sockets, which drop what does not fit.
#[derive(Default)]
pub(crate) struct Outbox {
    pub frames: Vec<Frame>,
    /// The queue pairs that wait for room, in turn.
    pub(super) held_back: VecDeque<u32>,
    in_flight: u64,
    last_change: Time,
}

impl Outbox {
    /// After this long without an answer the count is dropped: a dead peer must not block the rest.
    const PATIENCE: Time = Time::from_millis(10);

    pub(super) fn is_congested(&self) -> bool {
        self.in_flight >= WINDOW
    }

    pub(super) fn sent(&mut self, packets: u64, now: Time) {
        self.in_flight += packets;
        self.last_change = now;
    }

    pub(super) fn acknowledged(&mut self, packets: u64, now: Time) {
        self.in_flight = self.in_flight.saturating_sub(packets);
        self.last_change = now;
    }

    pub(super) fn expire(&mut self, now: Time) {
        if now >= self.last_change + Self::PATIENCE {
            self.in_flight = 0;
        }
    }

    pub(super) fn hold_back(&mut self, qp: &mut QueuePair) {
        if !std::mem::replace(&mut qp.held_back, true) {
            self.held_back.push_back(qp.init.number);
        }
    }
}
