//! What surrounds a packet: its addresses, and the IP header made from them.

use super::ICRC_BYTES;
use std::net::{IpAddr, Ipv6Addr};

/// The UDP port of RoCEv2.
pub(crate) const ROCE_PORT: u16 = 4791;
/// The room for a global route header at the start of every UD receive.
pub(crate) const PREFIX_BYTES: usize = 40;
pub(super) const UDP_BYTES: usize = 8;
const IPV4_BYTES: usize = 20;
const UDP: u8 = 17;

/// The RoCEv2 GID of an address.
pub(crate) fn gid_of(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    }
}

/// The address in a RoCEv2 GID.
pub(crate) fn ip_of(gid: [u8; 16]) -> IpAddr {
    Ipv6Addr::from(gid).to_canonical()
}

/// The network layer's part of a packet. Both addresses are of one IP version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Envelope {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub traffic_class: u8,
    pub hop_limit: u8,
    pub flow_label: u32,
}

/// A packet on its way, without its ICRC.
#[derive(Clone, Debug)]
pub(crate) struct Frame {
    pub envelope: Envelope,
    pub bytes: Vec<u8>,
}

impl Envelope {
    pub const USUAL_HOP_LIMIT: u8 = 64;

    pub fn new(source: IpAddr, destination: IpAddr) -> Self {
        Self {
            source,
            destination,
            traffic_class: 0,
            hop_limit: Self::USUAL_HOP_LIMIT,
            flow_label: 0,
        }
    }

    /// The IP header of a packet of `length` bytes, at the end of the array, and where it starts.
    pub fn ip_header(&self, length: usize) -> ([u8; PREFIX_BYTES], usize) {
        const VERSION_AND_LENGTH: u8 = 0x45;
        const DO_NOT_FRAGMENT: u8 = 0x40;
        let length = UDP_BYTES + length + ICRC_BYTES;
        let (IpAddr::V4(source), IpAddr::V4(destination)) = (self.source, self.destination) else {
            let gids = [self.source, self.destination].map(gid_of);
            return (self.route_header(gids, length, UDP), 0);
        };
        let (mut prefix, start) = ([0; PREFIX_BYTES], PREFIX_BYTES - IPV4_BYTES);
        let header = &mut prefix[start..];
        header[..2].copy_from_slice(&[VERSION_AND_LENGTH, self.traffic_class]);
        header[2..4].copy_from_slice(&((IPV4_BYTES + length) as u16).to_be_bytes());
        header[6..10].copy_from_slice(&[DO_NOT_FRAGMENT, 0, self.hop_limit, UDP]);
        header[12..16].copy_from_slice(&source.octets());
        header[16..].copy_from_slice(&destination.octets());
        let words = header.as_chunks().0.iter();
        let sum: u32 = words.map(|word| u32::from(u16::from_be_bytes(*word))).sum();
        let sum = (sum & 0xffff) + (sum >> 16);
        header[10..12].copy_from_slice(&(!(sum + (sum >> 16)) as u16).to_be_bytes());
        (prefix, start)
    }

    /// InfiniBand's global route header, from a source GID to a destination GID.
    pub fn infiniband_header(&self, gids: [[u8; 16]; 2], length: usize) -> [u8; PREFIX_BYTES] {
        const BTH_FOLLOWS: u8 = 0x1b;
        self.route_header(gids, length + ICRC_BYTES, BTH_FOLLOWS)
    }

    /// An IPv6 header and a global route header have one layout.
    fn route_header(&self, gids: [[u8; 16]; 2], length: usize, next: u8) -> [u8; PREFIX_BYTES] {
        let flow = 6 << 28 | u32::from(self.traffic_class) << 20 | self.flow_label & 0xf_ffff;
        let mut header = [0; PREFIX_BYTES];
        header[..4].copy_from_slice(&flow.to_be_bytes());
        header[4..6].copy_from_slice(&(length as u16).to_be_bytes());
        header[6..8].copy_from_slice(&[next, self.hop_limit]);
        header[8..].copy_from_slice(gids.as_flattened());
        header
    }
}
