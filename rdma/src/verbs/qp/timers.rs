//! Rounding durations to the codes that devices take for them.

use std::time::Duration;

use rdma_sys::timers::{CODES, ack_timeout, rnr_delay};

use crate::types::error::{Error, Result};

pub(crate) fn ack_timeout_code(wanted: Duration) -> Result<u8> {
    round_up(
        "an ACK timeout in microseconds",
        wanted,
        (1..CODES).filter_map(|code| Some((code, ack_timeout(code)?))),
    )
}

pub(crate) fn rnr_delay_code(wanted: Duration) -> Result<u8> {
    round_up(
        "an RNR delay in microseconds",
        wanted,
        (1..CODES).chain([0]).map(|code| (code, rnr_delay(code))),
    )
}

fn round_up(
    what: &'static str,
    wanted: Duration,
    steps: impl Iterator<Item = (u8, Duration)>,
) -> Result<u8> {
    let mut longest = Duration::ZERO;
    for (code, duration) in steps {
        if duration >= wanted {
            return Ok(code);
        }
        longest = duration;
    }
    let micros = |duration: Duration| u64::try_from(duration.as_micros()).unwrap_or(u64::MAX);
    Err(Error::OutOfRange {
        what,
        asked: micros(wanted),
        least: 0,
        most: micros(longest),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rnr_delays_are_those_of_the_specification() {
        for (code, micros) in [
            (0, 655_360),
            (1, 10),
            (2, 20),
            (3, 30),
            (5, 60),
            (12, 640),
            (24, 40_960),
            (31, 491_520),
        ] {
            assert_eq!(rnr_delay(code), Duration::from_micros(micros));
            assert_eq!(rnr_delay_code(Duration::from_micros(micros)).unwrap(), code);
        }
    }

    #[test]
    fn durations_round_up_and_never_to_no_timeout() {
        assert_eq!(ack_timeout_code(Duration::ZERO).unwrap(), 1);
        assert_eq!(ack_timeout_code(Duration::from_millis(67)).unwrap(), 14);
        assert_eq!(ack_timeout_code(Duration::from_millis(68)).unwrap(), 15);
        assert!(ack_timeout_code(Duration::MAX).is_err());
        assert!(rnr_delay_code(Duration::from_secs(1)).is_err());
    }
}
