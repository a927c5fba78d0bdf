//! A private network that misbehaves on demand.

use crate::engine::{Nic, Time};
use crate::wire::Frame;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::time::Duration;

/// The most by which a reordered packet is late. It is well within the shortest timeout.
const LATEST_MICROSECONDS: u64 = 200;

/// What happens to each packet. Probabilities are from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    /// The probability that it is lost.
    pub drop: f64,
    /// The probability that it arrives twice.
    pub duplicate: f64,
    /// The probability that later packets overtake it.
    pub reorder: f64,
    /// How long it takes.
    pub delay: Duration,
}

pub(crate) struct Switch {
    pub faults: Faults,
    pub random: fastrand::Rng,
    /// The pairs of devices that cannot reach each other, in both orders.
    pub cuts: FxHashSet<(usize, usize)>,
    /// By arrival and then by order of sending, each with its sender.
    in_flight: BTreeMap<(Time, u64), (usize, Frame)>,
    sent: u64,
}

impl Switch {
    pub fn new(seed: u64) -> Self {
        Self {
            faults: Faults::default(),
            random: fastrand::Rng::with_seed(seed),
            cuts: FxHashSet::default(),
            in_flight: BTreeMap::new(),
            sent: 0,
        }
    }

    fn happens(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.random.f64() < probability
    }

    /// When each copy of a packet that is sent now arrives. There is none if it is lost.
    pub fn arrivals(&mut self, now: Time) -> SmallVec<[Time; 2]> {
        if self.happens(self.faults.drop) {
            return SmallVec::new();
        }
        let copies = 1 + usize::from(self.happens(self.faults.duplicate));
        (0..copies).map(|_| self.arrival(now)).collect()
    }

    fn arrival(&mut self, mut now: Time) -> Time {
        if self.happens(self.faults.reorder) {
            now += Time::from_micros(self.random.u64(1..=LATEST_MICROSECONDS));
        }
        now.saturating_add(self.faults.delay)
    }

    pub(super) fn send(&mut self, sender: usize, frame: Frame, now: Time) {
        let arrivals = self.arrivals(now);
        for (frame, arrival) in std::iter::repeat_n(frame, arrivals.len()).zip(arrivals) {
            self.sent += 1;
            self.in_flight.insert((arrival, self.sent), (sender, frame));
        }
    }

    /// Hands over the packets that are due, and says whether there were any.
    pub(super) fn deliver(&mut self, devices: &mut [Nic], now: Time) -> bool {
        let before = self.in_flight.len();
        while let Some(first) = self
            .in_flight
            .first_entry()
            .filter(|first| first.key().0 <= now)
        {
            let (sender, Frame { envelope, bytes }) = first.remove();
            let link = devices[sender].port.link;
            let receiver = devices
                .iter()
                .position(|nic| nic.port.owns(envelope.destination));
            if let Some(receiver) = receiver
                && devices[receiver].port.link == link
                && !self.cuts.contains(&(sender, receiver))
            {
                devices[receiver].receive(&envelope, &bytes, now);
            }
        }
        self.in_flight.len() < before
    }

    pub(super) fn next_arrival(&self) -> Option<Time> {
        self.in_flight
            .first_key_value()
            .map(|((arrival, _), _)| *arrival)
    }
}
