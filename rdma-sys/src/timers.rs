//! What the five-bit timer codes of a queue pair mean.

use std::time::Duration;

pub const CODES: u8 = 32;

/// Code 0 means no timeout.
pub fn ack_timeout(code: u8) -> Option<Duration> {
    (1..CODES)
        .contains(&code)
        .then(|| Duration::from_nanos(4096 << code))
}

/// 10 µs, then 20, 30, 40, 60, 80, 120 and so on; code 0 stands for the last step, 655.36 ms.
pub fn rnr_delay(code: u8) -> Duration {
    let micros = match if code == 0 { CODES } else { code.min(CODES) } {
        1 => 10,
        even if even % 2 == 0 => 10 << (even / 2),
        odd => 15 << (odd / 2),
    };
    Duration::from_micros(micros)
}
