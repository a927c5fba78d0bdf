//! Who sent a datagram, from its CQE and the header that the device puts before it.

use std::net::Ipv4Addr;

use rdma_providers::completion::{Datagram, PacketType as Reported};

use crate::device::address::{Gid, PortAddress, RemotePort, RoceVersions};

/// A GRH or an IPv6 header; or 20 bytes of junk, then an IPv4 header.
pub(crate) const PREFIX_BYTES: usize = 40;

const IPV4_START: usize = 20;
const IPV4_VERSION_AND_LENGTH: u8 = 0x45;
const IPV4_SOURCE: usize = IPV4_START + 12;
const IPV6_NEXT_HEADER: usize = 6;
const IPV6_SOURCE: usize = 8;
const UDP: u8 = 17;

/// The queue pair that sent a datagram. Answer it with [`reply_to`](crate::QueuePair::reply_to).
///
/// It is the same for every datagram that comes from that queue pair in the same kind of packet, so
/// it serves as a map's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DatagramSender {
    address: PortAddress,
    version: RoceVersions,
    number: u32,
}

impl DatagramSender {
    /// Its port, with the kind of packet that came from it. Only a global route header gives a GID.
    pub(crate) fn port(&self) -> RemotePort {
        RemotePort {
            address: self.address,
            needs_grh: self.address.gid().is_some(),
            versions: self.version,
        }
    }

    /// Its port. On EFA, that may lack a GID until this end has made a destination on it: see
    /// [`reply_to`](crate::QueuePair::reply_to).
    pub fn address(&self) -> PortAddress {
        self.address
    }

    /// Its queue-pair number.
    #[doc(alias = "src_qp")]
    pub fn number(&self) -> u32 {
        self.number
    }
}

/// The kind of packet that carried a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PacketType {
    /// Native InfiniBand.
    InfiniBand,
    /// RoCE v1: a GRH directly on Ethernet.
    RoceV1,
    /// RoCE v2 over IPv4.
    RoceV2Ipv4,
    /// RoCE v2 over IPv6.
    RoceV2Ipv6,
    /// AWS's own, on EFA.
    Efa,
    /// The device reported a value that has no defined meaning.
    Unknown,
}

impl PacketType {
    /// The number that rdma-core's mlx5 and hns drivers put in `ibv_wc::sl` on RoCE, and that UCX
    /// before 1.19 reads from there.
    pub fn to_ucx(self) -> Option<u8> {
        match self {
            Self::RoceV1 => Some(0),
            Self::RoceV2Ipv6 => Some(1),
            Self::RoceV2Ipv4 => Some(2),
            Self::InfiniBand | Self::Efa | Self::Unknown => None,
        }
    }
}

/// Where a datagram came from, and how.
#[doc(alias = "ibv_grh")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DatagramInfo {
    sender: DatagramSender,
    service_level: u8,
    packet_type: PacketType,
}

impl DatagramInfo {
    /// The queue pair that sent it.
    pub fn sender(&self) -> DatagramSender {
        self.sender
    }

    /// Its service level; on RoCE the VLAN priority, or 0 where the device reports none.
    pub fn service_level(&self) -> u8 {
        self.service_level
    }

    /// The kind of packet that carried it.
    pub fn packet_type(&self) -> PacketType {
        self.packet_type
    }

    /// `gid` is missing if the device does not know the sender, and does not say who it is.
    pub(crate) fn of_efa(gid: Option<Gid>, number: u32) -> Self {
        let sender = DatagramSender {
            address: PortAddress::new(0, gid),
            version: RoceVersions::empty(),
            number,
        };
        Self {
            sender,
            service_level: 0,
            packet_type: PacketType::Efa,
        }
    }

    pub(crate) fn new(cqe: Datagram, prefix: &[u8; PREFIX_BYTES], is_ethernet: bool) -> Self {
        let (packet_type, address) = if is_ethernet {
            let (packet_type, layout) = match cqe.packet_type {
                Reported::RoceV1 => (PacketType::RoceV1, PacketType::RoceV1),
                Reported::RoceV2Ipv4 => (PacketType::RoceV2Ipv4, PacketType::RoceV2Ipv4),
                Reported::RoceV2Ipv6 => (PacketType::RoceV2Ipv6, PacketType::RoceV2Ipv6),
                Reported::Undefined => (PacketType::Unknown, type_of(prefix)),
                Reported::NotReported => (type_of(prefix), type_of(prefix)),
            };
            (
                packet_type,
                PortAddress::new(0, Some(source_of(prefix, layout))),
            )
        } else {
            let gid = cqe
                .has_header
                .then(|| source_of(prefix, PacketType::InfiniBand));
            (PacketType::InfiniBand, PortAddress::new(cqe.lid, gid))
        };
        let sender = DatagramSender {
            address,
            version: match packet_type {
                PacketType::RoceV1 => RoceVersions::V1,
                PacketType::RoceV2Ipv4 | PacketType::RoceV2Ipv6 => RoceVersions::V2,
                _ => RoceVersions::empty(),
            },
            number: cqe.queue_pair,
        };
        Self {
            sender,
            service_level: cqe.service_level,
            packet_type,
        }
    }
}

/// The first half may be junk that looks like IPv6, so the IPv4 checksum settles a tie.
fn type_of(prefix: &[u8; PREFIX_BYTES]) -> PacketType {
    let ipv4 = &prefix[IPV4_START..];
    let could_be_ipv6 = prefix[0] >> 4 == 6;
    if ipv4[0] == IPV4_VERSION_AND_LENGTH && (!could_be_ipv6 || checksum_holds(ipv4)) {
        PacketType::RoceV2Ipv4
    } else if !could_be_ipv6 {
        PacketType::Unknown
    } else if prefix[IPV6_NEXT_HEADER] == UDP {
        PacketType::RoceV2Ipv6
    } else {
        PacketType::RoceV1
    }
}

fn checksum_holds(header: &[u8]) -> bool {
    let words = header
        .as_chunks()
        .0
        .iter()
        .map(|word| u32::from(u16::from_be_bytes(*word)));
    words.sum::<u32>() % 0xffff == 0
}

fn source_of(prefix: &[u8; PREFIX_BYTES], layout: PacketType) -> Gid {
    if layout == PacketType::RoceV2Ipv4 {
        Ipv4Addr::from(std::array::from_fn::<u8, 4, _>(|i| prefix[IPV4_SOURCE + i])).into()
    } else {
        Gid::from_bytes(std::array::from_fn(|i| prefix[IPV6_SOURCE + i]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IPV4: [u8; 20] = [
        0x45, 0, 0, 0x73, 0, 0, 0x40, 0, 0x40, 0x11, 0xb8, 0x61, 192, 168, 0, 1, 192, 168, 0, 199,
    ];

    fn prefix(first: u8, next_header: u8, second_half: [u8; 20]) -> [u8; PREFIX_BYTES] {
        let mut prefix = [0; PREFIX_BYTES];
        (prefix[0], prefix[IPV6_NEXT_HEADER]) = (first, next_header);
        prefix[IPV4_START..].copy_from_slice(&second_half);
        prefix
    }

    #[test]
    fn junk_that_looks_like_ipv6_does_not_hide_an_ipv4_header() {
        let info = DatagramInfo::new(Datagram::default(), &prefix(0x60, UDP, IPV4), true);
        assert_eq!(info.packet_type(), PacketType::RoceV2Ipv4);
        assert_eq!(
            info.sender().address().gid(),
            Some(Ipv4Addr::new(192, 168, 0, 1).into())
        );
    }

    #[test]
    fn an_ipv6_address_that_looks_like_ipv4_is_still_ipv6() {
        let mut lookalike = IPV4;
        lookalike[10] ^= 1;
        assert_eq!(
            type_of(&prefix(0x60, UDP, lookalike)),
            PacketType::RoceV2Ipv6
        );
        assert_eq!(type_of(&prefix(0x60, 0x1b, lookalike)), PacketType::RoceV1);
    }
}
