//! How ports are named.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use rdma_sys::abi::{self, gid_type};
use rdma_sys::network::Assignment;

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

    /// Whether IP carries packets between the two: they are of one version and one scope.
    pub(crate) fn is_like(self, other: Self) -> bool {
        let kind = |gid: Self| (gid.to_ip().is_ipv4(), gid.0.is_unicast_link_local());
        kind(self) == kind(other)
    }

    /// Whether the two agree in their first `prefix` bits.
    pub(crate) fn shares_prefix(self, other: Self, prefix: u8) -> bool {
        (self.0.to_bits() ^ other.0.to_bits()).leading_zeros() >= prefix.into()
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
    pub(crate) interface: u32,
    /// On RoCE, unless it belongs to another network namespace.
    pub(super) assignment: Option<Assignment>,
}

impl GidEntry {
    pub(crate) fn new(entry: &abi::GidEntry, assignment: Option<Assignment>) -> Self {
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
            assignment,
        }
    }

    /// Whether it is an IP address of another network namespace, such as another container's.
    pub(crate) fn is_foreign(&self) -> bool {
        self.gid_type != GidType::InfiniBand && self.assignment.is_none()
    }

    fn own_interface(&self) -> Option<rdma_sys::Interface> {
        let found = (!self.is_foreign()).then(|| rdma_sys::interface(self.interface));
        found?.ok()
    }

    /// For messages: `10.0.0.1 on eth0`.
    pub(crate) fn describe(&self) -> String {
        let ip = self.gid.to_ip();
        match self.interface() {
            Some(interface) => format!("{ip} on {interface}"),
            None if self.is_foreign() => format!("{ip} in another network namespace"),
            None => ip.to_string(),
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
        self.own_interface().map(|interface| interface.name)
    }

    /// The MTU of that interface.
    pub fn link_mtu(&self) -> Option<LinkMtu> {
        self.own_interface()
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

bitflags::bitflags! {
    /// The versions of RoCE that an address is offered as. None stands for not known.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub(crate) struct RoceVersions: u8 {
        const V1 = 1;
        const V2 = 2;
    }
}

impl RoceVersions {
    pub fn of(gid_type: GidType) -> Self {
        match gid_type {
            GidType::InfiniBand => Self::empty(),
            GidType::RoceV1 => Self::V1,
            GidType::RoceV2 => Self::V2,
        }
    }

    /// Those that `source`'s address has in a table.
    pub fn in_table(gids: &[GidEntry], source: &GidEntry) -> Self {
        let twins = (gids.iter())
            .filter(|entry| (entry.gid, entry.interface) == (source.gid, source.interface));
        twins.map(|entry| Self::of(entry.gid_type)).collect()
    }

    /// Those that both ends have, supposing that a peer whose versions are not known has ours.
    pub fn shared_with(self, peer: Self) -> Self {
        if peer.is_empty() { self } else { self & peer }
    }
}

impl fmt::Display for RoceVersions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match *self {
            Self::V1 => "only RoCE v1",
            Self::V2 => "only RoCE v2",
            _ => "RoCE v1 and v2",
        })
    }
}

/// A peer's port, and the kinds of packet that it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RemotePort {
    pub address: PortAddress,
    /// On InfiniBand, it wants a global route header even within the subnet.
    pub needs_grh: bool,
    pub versions: RoceVersions,
}

impl RemotePort {
    /// A port of which only the address is known.
    pub fn at(address: PortAddress) -> Self {
        Self {
            address,
            needs_grh: false,
            versions: RoceVersions::empty(),
        }
    }
}
