//! A private network that misbehaves on demand.

use crate::engine::{Nic, Time};
use crate::wire::Frame;
use rustc_hash::FxHashSet;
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

    pub(super) fn send(&mut self, sender: usize, frame: Frame, now: Time) {
        if self.happens(self.faults.drop) {
            return;
        }
        if self.happens(self.faults.duplicate) {
            self.launch(sender, frame.clone(), now);
        }
        self.launch(sender, frame, now);
    }

    fn launch(&mut self, sender: usize, frame: Frame, now: Time) {
        let mut arrival = now;
        if self.happens(self.faults.reorder) {
            arrival += Time::from_micros(self.random.u64(1..=LATEST_MICROSECONDS));
        }
        self.sent += 1;
        let arrival = arrival.saturating_add(self.faults.delay);
        self.in_flight.insert((arrival, self.sent), (sender, frame));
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
