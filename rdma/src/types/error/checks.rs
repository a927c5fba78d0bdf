//! Checks of numbers against their limits.

use super::{Error, Result};

/// Refuses `asked` unless it is from `least` to `most`.
pub(crate) fn check_range<N: Into<u64>>(
    what: &'static str,
    asked: N,
    least: N,
    most: N,
) -> Result<()> {
    let (asked, least, most) = (asked.into(), least.into(), most.into());
    if (least..=most).contains(&asked) {
        Ok(())
    } else {
        Err(Error::OutOfRange {
            what,
            asked,
            least,
            most,
        })
    }
}

/// As [`check_range`], for a count from 1 that the device takes in 32 bits.
pub(crate) fn check_count(what: &'static str, asked: usize, most: usize) -> Result<u32> {
    check_range(what, asked as u64, 1, (most as u64).min(u32::MAX.into()))?;
    Ok(asked as u32)
}

/// Refuses a range that does not lie within `size` bytes.
#[inline]
pub(crate) fn check_bounds(offset: u64, length: u64, size: u64) -> Result<()> {
    match offset.checked_add(length) {
        Some(end) if end <= size => Ok(()),
        _ => Err(Error::OutOfBounds {
            offset,
            length,
            size,
        }),
    }
}

pub(crate) fn check_number(number: u32) -> Result<()> {
    check_range("a queue-pair number", number, 1, (1 << 24) - 1)
}
