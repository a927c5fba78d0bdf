//! Choosing among a port's GIDs.

use std::net::IpAddr;

use rdma_sys::network::{Distance, Network};

use super::local::Origin;
use super::{Gid, GidEntry, GidType, LocalAddress, RoceVersions};
use crate::device::{Device, Port, PortState};
use crate::types::error::{Error, Result};

impl Device {
    /// As [`Port::toward`], on the first active port that has a route to `peer`, or else on the
    /// first active port.
    pub(crate) fn local_toward(&self, peer: IpAddr) -> Result<LocalAddress> {
        let drawbacks = |local: &Result<LocalAddress>| {
            let distance = |local: &LocalAddress| {
                let distance = local.port().distance(&local.gid_entry(), peer.into());
                distance.unwrap_or(Distance::NoRoute)
            };
            (local.is_err(), local.as_ref().ok().map(distance))
        };
        let candidates = self.ports().map(|port| port.toward(peer));
        let none = Error::NoSuchPort { port: 1, count: 0 };
        candidates.min_by_key(drawbacks).unwrap_or(Err(none))
    }
}

impl Port {
    /// A local address for when the peer is not yet known: the LID on InfiniBand; on RoCE a GID of
    /// this network namespace, with IPv4 before IPv6, and link-local addresses last.
    ///
    /// # Errors
    /// The port is down, or has no such GID.
    pub fn address(&self) -> Result<LocalAddress> {
        let origin = self.choose(|gids| self.best_of_version(gids, true))?;
        Ok(LocalAddress::new(origin))
    }

    /// The local address from which `peer` is reached: on RoCE a GID of this network namespace, of
    /// `peer`'s IP version and scope, whose interface has a route to it. If there is none, as when
    /// `peer` is on a management network, this is like [`address`](Self::address), but prefers
    /// `peer`'s IP version.
    ///
    /// With either method, [`net`](crate::net) takes another address of the same port if that is the
    /// one that reaches the peer's RDMA address.
    ///
    /// # Errors
    /// The port is down, or has no GID in this network namespace.
    pub fn toward(&self, peer: IpAddr) -> Result<LocalAddress> {
        let origin = self.choose(|gids| match self.best_toward(gids, peer.into())? {
            Some(source) => Ok(source),
            None => self.best_of_version(gids, peer.to_canonical().is_ipv4()),
        })?;
        Ok(LocalAddress::new(origin))
    }

    /// The local address that is now in slot `index` of the GID table, with that slot's version of
    /// RoCE. If the GID later moves to another slot, it is followed. On InfiniBand, packets then
    /// carry a global route header.
    ///
    /// # Errors
    /// The port is down, or the slot is empty.
    #[doc(alias = "sgid_index")]
    pub fn address_at(&self, index: u32) -> Result<LocalAddress> {
        let lacking = format!("slot {index} of its table is empty");
        let mut origin = self.choose_exactly(&lacking, |entry| entry.index() == index)?;
        origin.versions = RoceVersions::of(origin.source.gid_type());
        Ok(LocalAddress::new(origin))
    }

    /// The local address that is `gid`, as RoCE v2 unless either end has only v1. It is used even
    /// where the routing table has no route to the peer.
    ///
    /// # Errors
    /// The port is down, or lacks that GID.
    pub fn address_of(&self, gid: Gid) -> Result<LocalAddress> {
        let lacking = format!("{} is not in its table", gid.to_ip());
        let origin = self.choose_exactly(&lacking, |entry| entry.gid() == gid)?;
        Ok(LocalAddress::new(origin))
    }

    fn choose_exactly(
        &self,
        lacking: &str,
        is_wanted: impl Fn(&GidEntry) -> bool,
    ) -> Result<Origin> {
        let mut origin = self.choose(|gids| {
            let wanted = gids.iter().copied().filter(&is_wanted);
            let found = wanted.min_by_key(|entry| (entry.is_foreign(), drawbacks(entry)));
            found.ok_or_else(|| {
                let filled: Vec<_> = gids
                    .iter()
                    .map(|entry| format!("{} ({})", entry.index(), entry.gid().to_ip()))
                    .collect();
                self.no_address(format!(
                    "{lacking} (let the library choose, or use one of these slots: {})",
                    filled.join(", ")
                ))
            })
        })?;
        origin.is_pinned = true;
        origin.is_global = true;
        Ok(origin)
    }

    fn choose(&self, pick: impl FnOnce(&[GidEntry]) -> Result<GidEntry>) -> Result<Origin> {
        let attributes = self.attributes()?;
        if attributes.state != PortState::Active {
            return Err(Error::PortDown {
                port: self.number(),
            });
        }
        let gids = self.gids()?;
        Ok(Origin::new(self.clone(), &attributes, &gids, pick(&gids)?))
    }

    fn best_of_version(&self, gids: &[GidEntry], is_ipv4: bool) -> Result<GidEntry> {
        let own = gids.iter().copied().filter(|entry| !entry.is_foreign());
        let found = own.min_by_key(|entry| {
            let is_other_version = entry.gid().to_ip().is_ipv4() != is_ipv4;
            (
                entry.gid().is_link_local(),
                is_other_version,
                drawbacks(entry),
            )
        });
        found.ok_or_else(|| {
            self.no_address(match gids {
                [] => "its table is empty (give its network interface an IP address)".to_owned(),
                _ => format!(
                    "its addresses, {}, belong to other network namespaces (give this one an \
                     interface on that port, such as a macvlan, with an IP address)",
                    list(gids.iter().map(|entry| entry.gid().to_ip().to_string()))
                ),
            })
        })
    }

    /// The entry that reaches `peer` best, if any does.
    pub(crate) fn best_toward(&self, gids: &[GidEntry], peer: Gid) -> Result<Option<GidEntry>> {
        let reaching = self.reaching(gids, peer)?.into_iter();
        let best = reaching.min_by_key(|(entry, nearness)| (*nearness, drawbacks(entry)));
        Ok(best.map(|(entry, _)| entry))
    }

    /// The RoCE entries of this namespace that have a route to `peer`.
    pub(super) fn reaching(
        &self,
        gids: &[GidEntry],
        peer: Gid,
    ) -> Result<Vec<(GidEntry, Nearness)>> {
        let alike = gids.iter().filter(|entry| entry.gid().is_like(peer));
        let assigned: Vec<_> = alike
            .filter_map(|entry| Some((*entry, entry.assignment?)))
            .collect();
        let preferred = match assigned[..] {
            [] | [_] => None,
            _ => (self.network().preferred_source(peer.to_ip())).map_err(Error::routing_tables)?,
        };
        let mut reaching = Vec::new();
        for (entry, assignment) in assigned {
            let nearness = Nearness {
                is_not_preferred: Some(entry.gid().to_ip()) != preferred,
                distance: self.distance(&entry, peer)?,
                is_other_subnet: !entry.gid().shares_prefix(peer, assignment.prefix),
            };
            if nearness.distance != Distance::NoRoute {
                reaching.push((entry, nearness));
            }
        }
        Ok(reaching)
    }

    pub(super) fn distance(&self, source: &GidEntry, peer: Gid) -> Result<Distance> {
        if source.assignment.is_none() || !source.gid().is_like(peer) {
            return Ok(Distance::NoRoute);
        }
        let (from, to) = (source.gid().to_ip(), peer.to_ip());
        (self.network().distance(from, source.interface, to)).map_err(Error::routing_tables)
    }

    fn network(&self) -> &dyn Network {
        self.device.context().driver.network()
    }

    fn no_address(&self, reason: String) -> Error {
        let port = self.number();
        Error::NoAddress { port, reason }
    }
}

/// How well a local address suits a peer's. The lesser is the better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Nearness {
    /// A socket would use another source address.
    pub is_not_preferred: bool,
    pub distance: Distance,
    pub is_other_subnet: bool,
}

/// What decides among entries that are otherwise alike. The lesser is the better.
pub(super) fn drawbacks(entry: &GidEntry) -> impl Ord + use<> {
    let is_silent = entry.assignment.is_some_and(|own| !own.answers);
    (
        entry.gid_type() == GidType::RoceV1,
        is_silent,
        entry.index(),
    )
}

/// For messages: each name once.
pub(crate) fn list(names: impl Iterator<Item = String>) -> String {
    let mut distinct = Vec::new();
    for name in names {
        if !distinct.contains(&name) {
            distinct.push(name);
        }
    }
    distinct.join(", ")
}
