//! What messages hold, and how `-c` checks them.
//!
//! With `-c`, a C client zeroes the first byte of each page, and a C server looks at only those
//! bytes. Every server sends back what it was sent, so a client can check all of it.

use anyhow::{Result, bail, ensure};

const PAGE: usize = 4096;
/// A prime, so that a packet in the wrong place shows.
const PERIOD: usize = 251;

/// The client's message.
pub fn message(size: usize) -> Vec<u8> {
    let byte = |offset| match offset % PAGE {
        0 => 0,
        _ => (offset % PERIOD) as u8,
    };
    (0..size).map(byte).collect()
}

pub struct Checker {
    size: usize,
    expected: Option<Vec<u8>>,
}

impl Checker {
    pub fn for_client(size: usize) -> Self {
        Self {
            size,
            expected: Some(message(size)),
        }
    }

    /// The client may be either program, so the server expects the first message again.
    pub fn for_server(size: usize) -> Self {
        Self {
            size,
            expected: None,
        }
    }

    pub fn check(&mut self, message: &[u8]) -> Result<()> {
        let (length, size) = (message.len(), self.size);
        ensure!(
            length == size,
            "a message has {length} bytes, not {size} (give both ends the same -s)"
        );
        if let Some(page) = message.chunks(PAGE).position(|page| page[0] != 0) {
            bail!("invalid data in page {page} (a C client needs -c too)");
        }
        let expected = self.expected.get_or_insert_with(|| message.to_vec());
        if message != expected {
            let offset = message
                .iter()
                .zip(expected)
                .take_while(|(a, b)| a == b)
                .count();
            bail!("invalid data at byte {offset} of a message");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_byte_or_length_is_named() {
        for (offset, complaint) in [(4096, "page 1"), (4999, "byte 4999")] {
            for mut checker in [Checker::for_client(5000), Checker::for_server(5000)] {
                let mut bytes = message(5000);
                checker.check(&bytes).unwrap();
                bytes[offset] ^= 1;
                assert!(
                    checker
                        .check(&bytes)
                        .unwrap_err()
                        .to_string()
                        .contains(complaint)
                );
                assert!(
                    checker
                        .check(&bytes[1..])
                        .unwrap_err()
                        .to_string()
                        .contains("same -s")
                );
            }
        }
    }
}
