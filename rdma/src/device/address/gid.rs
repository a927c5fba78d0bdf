//! How ports are named.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use rdma_sys::abi::{self, gid_type};

use crate::types::error::{Error, Result};
use crate::types::mtu::LinkMtu;

/// A port's 128-bit global address. On RoCE v2 it is an IP address.
///
/// ```
/// let gid: rdma::Gid = "10.0.0.7".parse()?;
/// assert_eq!(gid.to_string(), "::ffff:10.0.0.7");
/// assert!(gid.to_ip().is_ipv4());
/// # Ok::<(), rdma::Error>(())
/// ```
#[doc(alias = "ibv_gid")]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gid(Ipv6Addr);

impl Gid {
    /// From its bytes, in network order.
    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(Ipv6Addr::from_bits(u128::from_be_bytes(bytes)))
    }

    /// Its bytes, in network order.
    pub const fn to_bytes(self) -> [u8; 16] {
        self.0.octets()
    }

    /// The IP address that it stands for.
    pub const fn to_ip(self) -> IpAddr {
        self.0.to_canonical()
    }

    pub(crate) fn is_link_local(self) -> bool {
        match self.to_ip() {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        }
    }

    pub(crate) fn subnet_prefix(self) -> u64 {
        (self.0.to_bits() >> 64) as u64
    }
}

impl From<Ipv6Addr> for Gid {
    fn from(address: Ipv6Addr) -> Self {
        Self(address)
    }
}

impl From<Ipv4Addr> for Gid {
    fn from(address: Ipv4Addr) -> Self {
        Self(address.to_ipv6_mapped())
    }
}

impl From<IpAddr> for Gid {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => address.into(),
            IpAddr::V6(address) => address.into(),
        }
    }
}

impl FromStr for Gid {
    type Err = Error;

    /// Takes an IPv4 or IPv6 address.
    fn from_str(text: &str) -> Result<Self> {
        let address = text.trim().parse::<IpAddr>();
        address.map(Self::from).map_err(|_| {
            Error::malformed("a GID", format!("{text:?} is not an IPv4 or IPv6 address"))
        })
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gid({self})")
    }
}

/// The kind of packet that is sent from a GID.
#[doc(alias = "ibv_gid_type")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GidType {
    /// Native InfiniBand.
    InfiniBand,
    /// Directly on Ethernet, so it cannot be routed.
    RoceV1,
    /// In UDP.
    RoceV2,
}

/// A slot of a port's GID table.
#[doc(alias = "ibv_gid_entry")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GidEntry {
    index: u32,
    gid: Gid,
    gid_type: GidType,
    pub(super) interface: u32,
}

impl GidEntry {
    pub(crate) fn new(entry: &abi::GidEntry) -> Self {
        let gid_type = match entry.gid_type {
            gid_type::ROCE_V1 => GidType::RoceV1,
            gid_type::ROCE_V2 => GidType::RoceV2,
            _ => GidType::InfiniBand,
        };
        Self {
            index: entry.gid_index,
            gid: Gid::from_bytes(entry.gid),
            gid_type,
            interface: entry.netdev_ifindex,
        }
    }

    /// Which slot it is. A GID may move to another when addresses come and go.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// The address.
    pub fn gid(&self) -> Gid {
        self.gid
    }

    /// The kind of packet that is sent from it.
    pub fn gid_type(&self) -> GidType {
        self.gid_type
    }

    /// The name of its network interface, if it has one in this network namespace.
    pub fn interface(&self) -> Option<String> {
        rdma_sys::interface(self.interface)
            .ok()
            .map(|interface| interface.name)
    }

    /// The MTU of that interface.
    pub fn link_mtu(&self) -> Option<LinkMtu> {
        rdma_sys::interface(self.interface)
            .ok()
            .map(|interface| LinkMtu::new(interface.mtu))
    }
}

/// Where a port is: its LID on InfiniBand, its GID on RoCE, or both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PortAddress {
    lid: u16,
    gid: Option<Gid>,
}

impl PortAddress {
    /// A LID of 0 stands for none, and so does a GID of zeros.
    pub fn new(lid: u16, gid: Option<Gid>) -> Self {
        Self {
            lid,
            gid: gid.filter(|gid| !gid.0.is_unspecified()),
        }
    }

    /// Its InfiniBand address; 0 on RoCE.
    pub fn lid(&self) -> u16 {
        self.lid
    }

    /// Its global address.
    pub fn gid(&self) -> Option<Gid> {
        self.gid
    }
}

impl fmt::Display for PortAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.lid, self.gid) {
            (0, Some(gid)) => gid.to_ip().fmt(f),
            (lid, _) => write!(f, "LID {lid:#06x}"),
        }
    }
}
