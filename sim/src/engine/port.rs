//! A device's one port: its addresses, and how an address vector becomes a route.
//!
//! Every packet travels between IP addresses. On InfiniBand a LID is an address's last 16 bits,
//! and the subnet is all addresses that share the rest. On EFA a GID ends with an address's last 32.
//! A packet's `global` mark stands for a global
//! route header in place of an IP header: on Ethernet, that is RoCE v1.

use crate::frontend::{Address, Link, Mac};
use crate::wire::{Envelope, gid_of, ip_of};
use rdma_sys::Errno;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;

/// Where a port's packets may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// Within a private fabric.
    Fabric,
    /// Over UDP, to this machine only.
    Loopback,
    /// Over UDP, to any host.
    Anywhere,
}

/// The versions of RoCE that a port offers each of its addresses as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Roce {
    V1,
    V2,
    /// The v2 GIDs are in the first half of the table, and their v1 twins in the second.
    Both,
}

pub(crate) struct Port {
    pub link: Link,
    pub reach: Reach,
    pub up: bool,
    /// The active MTU, as a code from 1 to 5.
    pub mtu: u8,
    /// On EFA, the longest SEND. It is one packet, and may be longer than the active MTU.
    pub max_datagram: u32,
    /// The address that the port began with, which gives it its GUID and LID.
    pub home: IpAddr,
    pub roce: Roce,
    /// It takes no packet that lacks a global route header, as an InfiniBand virtual function.
    pub requires_grh: bool,
    /// Each address reaches only those that share this many of its first bits.
    pub prefix: u8,
    pub gid_slots: usize,
    /// By GID index. It has holes, and may be shorter than the table.
    pub addresses: Vec<Option<IpAddr>>,
}

impl Port {
    pub const NUMBER: u8 = 1;
    pub const UNICAST_LIDS: Range<u16> = 1..0xc000;

    pub fn is_unicast(address: IpAddr) -> bool {
        !(address.is_unspecified() || address.is_multicast() || address == Ipv4Addr::BROADCAST)
    }

    pub fn lid_at(address: IpAddr) -> u16 {
        u128::from_be_bytes(gid_of(address)) as u16
    }

    /// The LID of the port at an address; 0 on RoCE.
    pub fn lid(&self, address: IpAddr) -> u16 {
        match self.link {
            Link::InfiniBand => Self::lid_at(address),
            Link::Ethernet | Link::Efa => 0,
        }
    }

    /// A locally administered EUI-64.
    pub fn guid_at(address: IpAddr) -> u64 {
        0x0200_0000 << 32 | u64::from(u128::from_be_bytes(gid_of(address)) as u32)
    }

    /// A locally administered Ethernet address.
    pub fn mac_at(address: IpAddr) -> Mac {
        let [.., a, b, c, d] = gid_of(address);
        [2, 0, a, b, c, d]
    }

    /// The GID of the port at an address.
    pub fn gid(&self, address: IpAddr) -> [u8; 16] {
        const LINK_LOCAL: u128 = 0xfe80 << 112;
        match self.link {
            Link::InfiniBand | Link::Efa => {
                (LINK_LOCAL | u128::from(Self::guid_at(address))).to_be_bytes()
            }
            Link::Ethernet => gid_of(address),
        }
    }

    pub fn address(&self, index: usize) -> Option<IpAddr> {
        let index = (index < self.gid_slots).then(|| index % self.max_addresses())?;
        self.addresses.get(index).copied().flatten()
    }

    pub fn max_addresses(&self) -> usize {
        match (self.link, self.roce) {
            (Link::Ethernet, Roce::Both) => self.gid_slots / 2,
            _ => self.gid_slots,
        }
    }

    pub fn is_roce_v1(&self, index: usize) -> bool {
        self.link == Link::Ethernet && (self.roce == Roce::V1 || index >= self.max_addresses())
    }

    /// Whether packets along an address vector have a global route header.
    pub fn sends_grh(&self, address: &Address) -> bool {
        match self.link {
            Link::InfiniBand | Link::Efa => address.global,
            Link::Ethernet => self.is_roce_v1(address.source_gid_index.into()),
        }
    }

    /// Whether it takes a packet with a global route header, or one without.
    pub fn takes(&self, has_grh: bool) -> bool {
        match self.link {
            Link::InfiniBand | Link::Efa => has_grh || !self.requires_grh,
            Link::Ethernet => self.roce != if has_grh { Roce::V2 } else { Roce::V1 },
        }
    }

    /// The length of an address's prefix, in bits of its GID.
    pub fn gid_prefix(&self, address: IpAddr) -> u8 {
        const IPV4_IN_GID: u8 = 96;
        let before = if address.is_ipv4() { IPV4_IN_GID } else { 0 };
        (before + self.prefix).min(128)
    }

    /// Whether `from`, one of its addresses, has a route to `to`.
    pub fn has_route(&self, from: IpAddr, to: IpAddr) -> bool {
        let [own, other] = [from, to].map(|address| u128::from_be_bytes(gid_of(address)));
        let leaves_machine = self.reach == Reach::Loopback && !to.is_loopback();
        let is_on_link = (own ^ other).leading_zeros() >= self.gid_prefix(from).into();
        is_on_link && !leaves_machine && Self::is_unicast(to)
    }

    pub fn owns(&self, address: IpAddr) -> bool {
        self.addresses.contains(&Some(address))
    }

    /// Resolves an address vector, failing as the kernel does.
    pub fn route(&self, address: &Address) -> Result<Envelope, Errno> {
        let source = || {
            self.address(address.source_gid_index.into())
                .ok_or(Errno::ENODATA)
        };
        let (source, destination) = match self.link {
            Link::Ethernet => (source()?, ip_of(address.gid)),
            Link::Efa => {
                let mut neighbour = gid_of(self.home);
                neighbour[12..].copy_from_slice(&address.gid[12..]);
                if self.gid(ip_of(neighbour)) != address.gid {
                    return Err(Errno::EINVAL);
                }
                (self.home, ip_of(neighbour))
            }
            Link::InfiniBand => {
                let mut neighbour = gid_of(self.home);
                neighbour[14..].copy_from_slice(&address.lid.to_be_bytes());
                (
                    if address.global { source()? } else { self.home },
                    ip_of(neighbour),
                )
            }
        };
        if source.is_ipv4() != destination.is_ipv4() {
            return Err(Errno::EINVAL);
        }
        let leaves_machine = self.reach == Reach::Loopback && !destination.is_loopback();
        if leaves_machine || !Self::is_unicast(destination) {
            return Err(Errno::ENETUNREACH);
        }
        // The kernel takes an address with no route to be on the link, and nobody answers for it.
        if !self.has_route(source, destination) {
            return Err(Errno::ETIMEDOUT);
        }
        Ok(Envelope {
            source,
            destination,
            traffic_class: address.traffic_class,
            hop_limit: address.hop_limit,
            flow_label: address.flow_label,
        })
    }
}

/// The bytes that an MTU code stands for.
pub(super) fn mtu_bytes(code: u8) -> u32 {
    128 << code
}
