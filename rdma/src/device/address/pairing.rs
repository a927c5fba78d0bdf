//! Finding a RoCE address at each end that reach each other. The client offers candidates, and the
//! server picks the pair, since the network that they met on may not be the one that RDMA uses.

use rdma_sys::network::Distance;

use super::choice::{drawbacks, list};
use super::route::unreachable;
use super::{Gid, GidEntry, GidType, LocalAddress, Origin, RemotePort, RoceVersions};
use crate::device::Device;
use crate::types::error::{Error, Result};
use crate::types::mtu::PathMtu;

/// As many as fit in a handshake, beside an endpoint.
pub(crate) const MAX_CANDIDATES: usize = 24;

/// An address that a client could use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Candidate {
    pub gid: Gid,
    /// The length of its subnet's prefix, in bits of the GID.
    pub prefix: u8,
    pub versions: RoceVersions,
    pub mtu: PathMtu,
}

/// What the server picked.
pub(crate) struct Pairing {
    pub local: Origin,
    pub peer: Candidate,
    /// The pair is on one link or subnet, and needs no router.
    is_direct: bool,
}

impl Device {
    /// The address, on any active port, that suits a client best.
    pub(crate) fn local_for(
        &self,
        client: RemotePort,
        candidates: &[Candidate],
    ) -> Result<LocalAddress> {
        let on_port = |local: LocalAddress| match client.address.gid() {
            _ if local.origin.is_ethernet != (client.address.lid() == 0) => Ok((local, 2)),
            Some(gid) if local.origin.is_ethernet => match local.origin.pair(candidates)? {
                Some(pairing) => Ok((
                    LocalAddress::new(pairing.local),
                    u8::from(!pairing.is_direct),
                )),
                None => Ok((local.port().toward(gid.to_ip())?, 1)),
            },
            _ => Ok((local, 0)),
        };
        let mut found: Vec<_> = (self.ports())
            .map(|port| port.address().and_then(on_port))
            .collect();
        // A port on the wrong kind of network is a poorer answer than one's reason for refusing.
        found.sort_by_key(|found| match found {
            Ok((_, drawback)) => *drawback * 2,
            Err(Error::Unreachable { .. }) => 3,
            Err(_) => 5,
        });
        let none = Error::NoSuchPort { port: 1, count: 0 };
        let best = found.into_iter().next().unwrap_or(Err(none));
        best.map(|(local, _)| local)
    }
}

impl Origin {
    /// The entries that may take the source's place, one for each address, the likeliest first.
    fn alternatives(&self, gids: &[GidEntry]) -> Vec<GidEntry> {
        let carries_mtu =
            |entry: &GidEntry| !self.mtu_is_fixed || self.largest_mtu(entry) >= self.mtu;
        let is_newest = |entry: &GidEntry| {
            entry.gid_type() == GidType::RoceV2
                || RoceVersions::in_table(gids, entry) == RoceVersions::V1
        };
        let mut own: Vec<_> = (gids.iter().copied())
            .filter(|entry| entry.assignment.is_some() && is_newest(entry) && carries_mtu(entry))
            .collect();
        own.sort_by_key(|entry| {
            let gid = entry.gid();
            let is_another = gid != self.source.gid();
            let is_other_kind = !gid.is_like(self.source.gid());
            (
                gid.is_link_local(),
                is_another,
                is_other_kind,
                drawbacks(entry),
            )
        });
        own
    }

    /// What a client offers. With none, the server takes the endpoint's address as it is.
    pub fn candidates(&self) -> Result<Vec<Candidate>> {
        if self.is_pinned || self.source.assignment.is_none() {
            return Ok(Vec::new());
        }
        let gids = self.port.gids()?;
        let candidates = self.alternatives(&gids).into_iter().filter_map(|entry| {
            let moved = self.moved_to(&gids, entry);
            Some(Candidate {
                gid: entry.gid(),
                prefix: entry.assignment?.prefix,
                versions: moved.versions,
                mtu: moved.mtu,
            })
        });
        Ok(candidates.take(MAX_CANDIDATES).collect())
    }

    /// The server's choice, or `None` if there is none to make.
    pub fn pair(&self, candidates: &[Candidate]) -> Result<Option<Pairing>> {
        if candidates.is_empty() || self.source.assignment.is_none() {
            return Ok(None);
        }
        let gids = self.port.gids()?;
        let own = match self.is_pinned {
            true => vec![self.source],
            false => self.alternatives(&gids),
        };
        let versions = |entry: &GidEntry| match self.is_pinned {
            true => self.versions,
            false => RoceVersions::in_table(&gids, entry),
        };
        // Every port has a link-local address, which says nothing of who is on its link.
        let needs_link_local = own.iter().all(|entry| entry.gid().is_link_local())
            || candidates.iter().all(|peer| peer.gid.is_link_local());
        let mut pairs = Vec::new();
        for (order, peer) in candidates.iter().enumerate() {
            if peer.gid.is_link_local() && !needs_link_local {
                continue;
            }
            for (entry, nearness) in self.port.reaching(&own, peer.gid)? {
                let shared = versions(&entry) & peer.versions;
                let is_routed = nearness.distance == Distance::BehindRouter;
                let is_direct = !is_routed && entry.gid().shares_prefix(peer.gid, peer.prefix);
                let is_usable =
                    shared.contains(RoceVersions::V2) || !shared.is_empty() && !is_routed;
                let rank = (!is_usable, !is_direct, nearness.distance, order, nearness);
                pairs.push((rank, entry, *peer, is_direct));
            }
        }
        // An unusable pair comes last. Its route is then refused, with the reason.
        match pairs.into_iter().min_by_key(|(rank, ..)| *rank) {
            Some((_, entry, peer, is_direct)) => Ok(Some(Pairing {
                local: match self.is_pinned {
                    true => self.clone(),
                    false => self.moved_to(&gids, entry),
                },
                peer,
                is_direct,
            })),
            None if self.is_pinned => Ok(None),
            None => unreachable(format!(
                "none of the server's RDMA addresses ({}) has a route to any of the client's ({}) \
                 (give both ends an address in one subnet, or add routes by the RDMA interfaces)",
                list(own.iter().map(GidEntry::describe)),
                list(candidates.iter().map(|peer| peer.gid.to_ip().to_string())),
            )),
        }
    }

    /// The server's best address for a client that offered no choice, if it is free to move.
    pub fn nearer_to(&self, client: RemotePort) -> Result<Option<Self>> {
        let may_move = !self.is_pinned && self.source.assignment.is_some();
        let Some(peer) = client.address.gid().filter(|_| may_move) else {
            return Ok(None);
        };
        let gids = self.port.gids()?;
        let best = self.port.best_toward(&self.alternatives(&gids), peer)?;
        Ok(best.map(|source| self.moved_to(&gids, source)))
    }

    /// The client's address once the server, at `peer`, has picked `chosen`.
    pub fn paired(&self, chosen: Gid, peer: Gid) -> Result<Self> {
        if self.is_pinned && chosen == self.source.gid() {
            return Ok(self.clone());
        }
        let gids = self.port.gids()?;
        let mut matching = self.alternatives(&gids);
        matching.retain(|entry| !self.is_pinned && entry.gid() == chosen);
        let best = self.port.best_toward(&matching, peer)?;
        match best.or(matching.first().copied()) {
            Some(source) => Ok(self.moved_to(&gids, source)),
            None => Err(Error::NoAddress {
                port: self.port.number(),
                reason: format!(
                    "the server chose {}, which is not in its table (connect again)",
                    chosen.to_ip()
                ),
            }),
        }
    }
}
