//! The C ping-pongs' TCP exchange: the client sends its addresses, the server answers with its
//! own, and the client says "done".

use anyhow::{Context, Result, ensure};
use std::{fmt, iter, net::Ipv6Addr};

use super::Shape;
use crate::tcp::Channel;

const RECORD_BYTES: usize = "LLLL:QQQQQQ:PPPPPP:GGGGGGGGGGGGGGGGGGGGGGGGGGGGGGGG\0".len();
const DONE: &[u8; 5] = b"done\0";
const SAME_PROGRAM: &str = "check that the other end is the same kind of ping-pong";

/// How to reach one queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub lid: u16,
    pub qpn: u32,
    pub psn: u32,
    /// All zeros when the LID is enough.
    pub gid: Ipv6Addr,
}

impl Address {
    const UNUSED: Self = Self {
        lid: 0,
        qpn: 0,
        psn: 0,
        gid: Ipv6Addr::UNSPECIFIED,
    };

    fn encode(&self) -> String {
        let Self { lid, qpn, psn, gid } = self;
        format!("{lid:04x}:{qpn:06x}:{psn:06x}:{:032x}\0", gid.to_bits())
    }

    fn decode(record: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(record).ok()?.strip_suffix('\0')?.split(':');
        let mut hexadecimal = |digits| {
            let field = fields.next().filter(|field| field.len() == digits)?;
            u128::from_str_radix(field, 16).ok()
        };
        Some(Self {
            lid: hexadecimal(4)? as u16,
            qpn: hexadecimal(6)? as u32,
            psn: hexadecimal(6)? as u32,
            gid: hexadecimal(32)?.into(),
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { lid, qpn, psn, gid } = self;
        write!(
            f,
            "LID {lid:#06x}, QPN {qpn:#08x}, PSN {psn:#08x}, GID {gid}"
        )
    }
}

/// Sends `addresses`, padded to the length that the peer expects.
pub fn send(channel: &mut Channel, addresses: &[Address], shape: Shape) -> Result<()> {
    let padded = addresses.iter().chain(iter::repeat(&Address::UNUSED));
    let text: String = padded.take(shape.records).map(Address::encode).collect();
    channel
        .send(text.as_bytes())
        .context("cannot send our address")
}

/// Receives an address for each queue pair.
pub fn receive(channel: &mut Channel, shape: Shape) -> Result<Vec<Address>> {
    let (mut addresses, count) = (Vec::new(), shape.queue_pairs);
    for _ in 0..shape.records {
        let record: [u8; RECORD_BYTES] = channel
            .receive()
            .with_context(|| format!("cannot read the peer's address ({SAME_PROGRAM})"))?;
        addresses.push(Address::decode(&record).with_context(|| {
            let garble = record.escape_ascii();
            format!("the peer sent \"{garble}\", which is not LID:QPN:PSN:GID ({SAME_PROGRAM})")
        })?);
    }
    addresses.retain(|address| address.qpn != Address::UNUSED.qpn);
    ensure!(
        addresses.len() == count,
        "the peer has {} queue pairs and this end has {count} ({SAME_PROGRAM}, with the same -q)",
        addresses.len()
    );
    Ok(addresses)
}

pub fn send_done(channel: &mut Channel) -> Result<()> {
    channel.send(DONE).context("cannot finish the exchange")
}

pub fn receive_done(channel: &mut Channel) -> Result<()> {
    let word = channel
        .receive()
        .context("the client did not finish the exchange")?;
    ensure!(
        &word == DONE,
        "the client ended the exchange with \"{}\", not \"done\" ({SAME_PROGRAM})",
        word.escape_ascii()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECORD: &str = "0012:0000ab:fedcba:00000000000000000000ffffc0000201\0";

    #[test]
    fn an_address_reads_and_prints_as_in_c() {
        let address = Address::decode(RECORD.as_bytes()).unwrap();
        assert_eq!(
            address.to_string(),
            "LID 0x0012, QPN 0x0000ab, PSN 0xfedcba, GID ::ffff:192.0.2.1"
        );
        assert_eq!(address.encode(), RECORD);
    }

    #[test]
    fn a_record_with_any_byte_garbled_is_refused() {
        for position in 0..RECORD_BYTES {
            for garbage in [b'x', b' ', 0xff] {
                let mut record = RECORD.as_bytes().to_vec();
                record[position] = garbage;
                assert_eq!(Address::decode(&record), None, "at {position}");
            }
        }
    }
}
