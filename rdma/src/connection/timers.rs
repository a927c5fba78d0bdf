//! When each connection is next due.

use std::collections::BTreeSet;
use std::time::Instant;

#[derive(Default)]
pub(super) struct Timers(BTreeSet<(Instant, usize)>);

impl Timers {
    /// Moves the timer of the connection with `key`, which that connection keeps in `current`.
    pub fn set(&mut self, key: usize, current: &mut Option<Instant>, due: Option<Instant>) {
        let earlier = std::mem::replace(current, due);
        if earlier != due {
            self.0.extend(due.map(|due| (due, key)));
            if let Some(earlier) = earlier {
                self.0.remove(&(earlier, key));
            }
        }
    }

    pub fn next(&self) -> Option<Instant> {
        self.0.first().map(|&(due, _)| due)
    }

    /// The keys of those that are due.
    pub fn due(&self, now: Instant) -> impl Iterator<Item = usize> {
        self.0.range(..=(now, usize::MAX)).map(|&(_, key)| key)
    }
}
