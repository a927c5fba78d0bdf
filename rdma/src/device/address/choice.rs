//! Choosing among a port's GIDs.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use super::local::Origin;
use super::{Gid, GidEntry, GidType, LocalAddress};
use crate::device::{Device, LinkLayer, Port, PortState};
use crate::types::error::{Error, Result};

const ROCE_UDP_PORT: u16 = 4791;

impl Device {
    /// As [`Port::toward`], on the active port that suits best: one on the peer's kind of network,
    /// if that is known, then one that the route to it leaves by, then the first.
    pub(crate) fn toward(&self, peer: IpAddr, is_ethernet: Option<bool>) -> Result<LocalAddress> {
        let routed = routed_source(peer.to_canonical());
        let drawbacks = |local: &Result<LocalAddress>| match local {
            Ok(local) => (
                false,
                is_ethernet == Some(!local.origin.is_ethernet),
                Some(local.gid_entry().gid()) != routed,
            ),
            Err(_) => (true, true, true),
        };
        let candidates = self.ports().map(|port| port.toward(peer));
        let none = Error::NoSuchPort { port: 1, count: 0 };
        candidates.min_by_key(drawbacks).unwrap_or(Err(none))
    }
}

impl Port {
    /// A local address for when the peer is not yet known: the LID on InfiniBand; on RoCE a v2 GID,
    /// with IPv4 before IPv6, and link-local addresses last.
    ///
    /// # Errors
    /// The port is down, or has no GID.
    pub fn address(&self) -> Result<LocalAddress> {
        self.choose(|gids| best(gids, None, true), false)
    }

    /// The local address from which `peer` is reached: on RoCE the v2 GID that the routing table
    /// gives. If that route leaves by another device, as it does when `peer` is on a management
    /// network, this is like [`address`](Self::address), but prefers `peer`'s IP version.
    ///
    /// # Errors
    /// The port is down, or has no GID.
    pub fn toward(&self, peer: IpAddr) -> Result<LocalAddress> {
        let peer = peer.to_canonical();
        self.choose(
            |gids| best(gids, routed_source(peer), peer.is_ipv4()),
            false,
        )
    }

    /// The local address that is now in slot `index` of the GID table. If the GID later moves to
    /// another slot, it is followed. On InfiniBand, packets then carry a global route header.
    ///
    /// # Errors
    /// The port is down, or the slot is empty.
    #[doc(alias = "sgid_index")]
    pub fn address_at(&self, index: u32) -> Result<LocalAddress> {
        self.choose_exactly(&format!("slot {index} of its table is empty"), |entry| {
            entry.index() == index
        })
    }

    /// The local address that is `gid`, as RoCE v2 if it is offered as that too.
    ///
    /// # Errors
    /// The port is down, or lacks that GID.
    pub fn address_of(&self, gid: Gid) -> Result<LocalAddress> {
        self.choose_exactly(&format!("{} is not in its table", gid.to_ip()), |entry| {
            entry.gid() == gid
        })
    }

    fn choose_exactly(
        &self,
        lacking: &str,
        is_wanted: impl Fn(&GidEntry) -> bool,
    ) -> Result<LocalAddress> {
        let pick = |gids: &[GidEntry]| {
            let wanted: Vec<_> = gids.iter().copied().filter(&is_wanted).collect();
            best(&wanted, None, true).map_err(|_| {
                let filled: Vec<_> = gids
                    .iter()
                    .map(|entry| format!("{} ({})", entry.index(), entry.gid().to_ip()))
                    .collect();
                format!(
                    "{lacking} (let the library choose, or use one of these slots: {})",
                    filled.join(", ")
                )
            })
        };
        self.choose(pick, true)
    }

    fn choose(
        &self,
        pick: impl FnOnce(&[GidEntry]) -> Result<GidEntry, String>,
        is_explicit: bool,
    ) -> Result<LocalAddress> {
        let (port, attributes) = (self.number(), self.attributes()?);
        if attributes.state != PortState::Active {
            return Err(Error::PortDown { port });
        }
        let source = pick(&self.gids()?).map_err(|reason| Error::NoAddress { port, reason })?;
        let is_ethernet = attributes.link_layer == LinkLayer::Ethernet;
        let is_global = is_explicit || attributes.needs_global_route;
        Ok(LocalAddress::new(Origin::new(
            self.clone(),
            &attributes,
            source,
            is_ethernet,
            is_global,
        )))
    }
}

pub(super) fn best(
    gids: &[GidEntry],
    routed: Option<Gid>,
    prefer_ipv4: bool,
) -> Result<GidEntry, String> {
    let drawbacks = |entry: &GidEntry| {
        let gid = entry.gid();
        let other_version = gid.to_ip().is_ipv4() != prefer_ipv4;
        (
            entry.gid_type() == GidType::RoceV1,
            Some(gid) != routed,
            gid.is_link_local(),
            other_version,
            entry.index(),
        )
    };
    let found = gids.iter().copied().min_by_key(drawbacks);
    found.ok_or_else(|| "its table is empty (give its network interface an IP address)".to_owned())
}

/// Connecting a UDP socket consults the routing table, and sends nothing.
fn routed_source(peer: IpAddr) -> Option<Gid> {
    let any: IpAddr = if peer.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((peer, ROCE_UDP_PORT)).ok()?;
    Some(socket.local_addr().ok()?.ip().into())
}

#[cfg(test)]
mod tests {
    use rdma_sys::abi::{self, gid_type};

    use super::*;

    /// As mlx5 fills it: each address as v1, then as v2.
    fn table(addresses: &[&str]) -> Vec<GidEntry> {
        let kinds = addresses
            .iter()
            .flat_map(|address| [(address, gid_type::ROCE_V1), (address, gid_type::ROCE_V2)]);
        let entry = |((address, gid_type), gid_index): ((&&str, u32), u32)| {
            let gid = address.parse::<Gid>().unwrap().to_bytes();
            GidEntry::new(&abi::GidEntry {
                gid,
                gid_index,
                gid_type,
                ..Default::default()
            })
        };
        kinds.zip(0..).map(entry).collect()
    }

    #[test]
    fn the_routed_v2_gid_wins_then_the_peers_ip_version_and_link_local_comes_last() {
        let gids = table(&["fe80::1", "10.0.0.1", "10.1.0.1", "fd00::1"]);
        let choose = |routed: Option<&str>, ipv4| {
            best(&gids, routed.map(|ip| ip.parse().unwrap()), ipv4)
                .unwrap()
                .index()
        };
        assert_eq!(choose(Some("10.1.0.1"), true), 5);
        assert_eq!(choose(Some("192.168.0.1"), true), 3);
        assert_eq!(choose(None, false), 7);
        assert_eq!(
            best(&table(&["fe80::1", "fd00::1"]), None, true)
                .unwrap()
                .index(),
            3
        );
        assert!(best(&[], None, true).unwrap_err().contains("IP address"));
    }
}
