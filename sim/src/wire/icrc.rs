//! The invariant CRC: CRC-32 over a packet, with ones in every field that a router may change.

use super::ip::UDP_BYTES;
use super::packet::BTH_BYTES;
use super::{Envelope, ROCE_PORT};

pub(crate) const ICRC_BYTES: usize = 4;
/// Stands in for InfiniBand's link header.
const LINK_HEADER: [u8; 8] = [0xff; 8];
/// The bytes of an IPv4 header from its identification field on.
const FROM_IDENTIFICATION: usize = 16;
const BTH_VARIANT_BYTE: usize = 4;

/// The ICRC of a packet of at least a BTH, in an IP packet whose identification is 0.
pub(crate) fn icrc(envelope: &Envelope, source_port: u16, packet: &[u8]) -> [u8; ICRC_BYTES] {
    let masked = Envelope {
        traffic_class: !0,
        hop_limit: !0,
        flow_label: !0,
        ..*envelope
    };
    let (mut ip, start) = masked.ip_header(packet.len());
    if envelope.source.is_ipv4() {
        ip[start..][10..12].fill(!0);
    }
    let length = (UDP_BYTES + packet.len() + ICRC_BYTES) as u16;
    let udp = [source_port, ROCE_PORT, length, !0].map(u16::to_be_bytes);
    let (bth, rest) = packet.split_at(BTH_VARIANT_BYTE);
    let mut crc = crc32fast::Hasher::new();
    for part in [
        &LINK_HEADER,
        &ip[start..],
        udp.as_flattened(),
        bth,
        &[!0],
        &rest[1..],
    ] {
        crc.update(part);
    }
    crc.finalize().to_le_bytes()
}

/// The packet in a UDP payload, if its ICRC is right.
///
/// The ICRC covers the IPv4 identification, which a UDP socket cannot see. A CRC is linear, so
/// this winds the mismatch back to that field and accepts it if the field alone explains it.
pub(crate) fn icrc_matches<'a>(
    envelope: &Envelope,
    source_port: u16,
    datagram: &'a [u8],
) -> Option<&'a [u8]> {
    let (packet, found) = datagram.split_last_chunk()?;
    if packet.len() < BTH_BYTES {
        return None;
    }
    let expected = icrc(envelope, source_port, packet);
    let mismatch = u32::from_le_bytes(expected) ^ u32::from_le_bytes(*found);
    let bits = 8 * (FROM_IDENTIFICATION + UDP_BYTES + packet.len());
    let explained = || envelope.source.is_ipv4() && wind_back(mismatch, bits) <= u16::MAX.into();
    (mismatch == 0 || explained()).then_some(packet)
}

/// CRC-32's polynomial, with x^0 in the top bit.
const POLYNOMIAL: u32 = 0xedb8_8320;

/// The CRC register that `bits` zero bits turn into `register`: it times x^-bits.
fn wind_back(mut register: u32, mut bits: usize) -> u32 {
    let mut factor = POLYNOMIAL << 1 | 1;
    while bits != 0 {
        if bits & 1 != 0 {
            register = multiply(register, factor);
        }
        factor = multiply(factor, factor);
        bits >>= 1;
    }
    register
}

fn multiply(mut left: u32, mut right: u32) -> u32 {
    let mut product = 0;
    while left != 0 {
        product ^= (left >> 31) * right;
        right = right >> 1 ^ ((right & 1) * POLYNOMIAL);
        left <<= 1;
    }
    product
}
