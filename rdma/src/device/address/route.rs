//! The route from a local address to a peer. Both ends of a connection come to the same kind of
//! packet: with or without a global route header, and RoCE v1 or v2.

use rdma_providers::driver::{GlobalRoute, Route};
use rdma_sys::Errno;
use rdma_sys::abi::AhAttr;
use rdma_sys::network::Distance;

use super::{Gid, GidEntry, GidType, Origin, PortAddress, RemotePort, RoceVersions};
use crate::types::error::{Error, Result};

pub(super) fn unreachable<T>(reason: String) -> Result<T> {
    Err(Error::Unreachable { reason })
}

impl Origin {
    /// The route of a connection. The peer expects the address that it was told.
    pub fn route(&self, peer: RemotePort) -> Result<Route> {
        let Some(gid) = self.destination_gid(peer)? else {
            return self.route_by(peer.address, None);
        };
        let source = self.current_source(&self.port.gids()?, self.versions, peer)?;
        self.check_ip_version(&source, gid)?;
        if source.assignment.is_some() {
            self.check_reaches(&source, gid)?;
        }
        self.route_by(peer.address, Some((source, gid)))
    }

    /// The route of datagrams, which may leave from another address if this one does not lead there.
    pub fn datagram_route(&self, peer: RemotePort) -> Result<Route> {
        let Some(gid) = self.destination_gid(peer)? else {
            return self.route_by(peer.address, None);
        };
        let gids = self.port.gids()?;
        let is_other_version = self.source.gid().to_ip().is_ipv4() != gid.to_ip().is_ipv4();
        let may_move = self.source.assignment.is_some()
            && (is_other_version
                || !self.is_pinned && self.port.distance(&self.source, gid)? == Distance::NoRoute);
        let nearer = match may_move {
            true => self.port.best_toward(&gids, gid)?,
            false => None,
        };
        let moved = nearer.map(|source| self.moved_to(&gids, source));
        let origin = moved.as_ref().unwrap_or(self);
        let versions = self.only_datagram_version().unwrap_or(origin.versions);
        let source = origin.current_source(&gids, versions, peer)?;
        self.check_ip_version(&source, gid)?;
        self.route_by(peer.address, Some((source, gid)))
    }

    /// Where to send a reply. The sender may take other versions of RoCE than the one that it used,
    /// so if this end cannot send that one, it tries its own.
    pub fn mirroring(&self, sender: RemotePort) -> RemotePort {
        let own = self.only_datagram_version().unwrap_or(self.versions);
        RemotePort {
            versions: sender.versions & own,
            ..sender
        }
    }

    /// The mlx4 kernel driver takes a queue pair's RoCE version from its path, and UD has none.
    fn only_datagram_version(&self) -> Option<RoceVersions> {
        let is_mlx4 = self.port.device.info().driver() == "mlx4";
        (is_mlx4 && self.is_ethernet).then_some(RoceVersions::V1)
    }

    /// The peer's GID, if packets to it need one.
    fn destination_gid(&self, peer: RemotePort) -> Result<Option<Gid>> {
        let address = peer.address;
        if self.is_efa {
            return match address.gid() {
                Some(gid) if address.lid() == 0 => Ok(Some(gid)),
                None if address.lid() == 0 => unreachable(
                    "the peer's GID is not known (this device gives a sender's only if there is a \
                     destination on it: have the peer send its endpoint, and make one from that)"
                        .to_owned(),
                ),
                _ => unreachable(format!(
                    "this port is on EFA, and the peer's address is {address} (put both ends on one \
                     kind of network)"
                )),
            };
        }
        if self.is_ethernet && (address.gid().is_none() || address.lid() != 0) {
            return unreachable(format!(
                "this port is on Ethernet, and the peer's address is {address} (put both ends on one \
                 kind of network; a RoCE peer must give its GID, as the C tools do with -g)"
            ));
        }
        if !self.is_ethernet && address.lid() == 0 {
            return unreachable(
                "this port is on InfiniBand, and the peer has no LID (put both ends on one kind of \
                 network)"
                    .to_owned(),
            );
        }
        let leaves_subnet = |gid: &Gid| gid.subnet_prefix() != self.source.gid().subnet_prefix();
        let wants_grh = self.is_global || peer.needs_grh;
        let gid = address.gid().filter(|gid| wants_grh || leaves_subnet(gid));
        if gid.is_none() && self.is_global && self.port.attributes()?.needs_global_route {
            return unreachable(format!(
                "this port needs a global route header on every packet, and the peer at {address} \
                 gave no GID (it must give one, as the C tools do with -g)"
            ));
        }
        Ok(gid)
    }

    /// The source GID's entry as it is now, since slots change hands, in the newest version of RoCE
    /// that both ends have.
    fn current_source(
        &self,
        gids: &[GidEntry],
        versions: RoceVersions,
        peer: RemotePort,
    ) -> Result<GidEntry> {
        let (chosen, shared) = (self.source, versions.shared_with(peer.versions));
        let gid_type = match chosen.gid_type() {
            GidType::InfiniBand => GidType::InfiniBand,
            _ if shared.contains(RoceVersions::V2) => GidType::RoceV2,
            _ if shared.contains(RoceVersions::V1) => GidType::RoceV1,
            _ => {
                return unreachable(format!(
                    "{} sends {versions}, and the peer at {} takes {} (the ends need a version in \
                     common; mlx4 sends datagrams only as v1)",
                    chosen.describe(),
                    peer.address,
                    peer.versions
                ));
            }
        };
        let same = gids.iter().filter(|entry| {
            (entry.gid(), entry.gid_type(), entry.is_foreign())
                == (chosen.gid(), gid_type, chosen.is_foreign())
        });
        // Each VLAN on a port repeats its link-local GID.
        let found = same.min_by_key(|entry| entry.interface != chosen.interface);
        found.copied().ok_or_else(|| Error::NoAddress {
            port: self.port.number(),
            reason: format!(
                "{} has left its table (choose the local address again)",
                chosen.gid().to_ip()
            ),
        })
    }

    fn check_ip_version(&self, source: &GidEntry, peer: Gid) -> Result<()> {
        let peer = peer.to_ip();
        // RoCE v1 finds the MAC within a link-local address, and needs IP only for the others.
        let uses_ip = match source.gid_type() {
            GidType::InfiniBand => false,
            GidType::RoceV1 => peer.is_ipv4() || !Gid::from(peer).is_link_local(),
            GidType::RoceV2 => true,
        };
        if uses_ip && source.gid().to_ip().is_ipv4() != peer.is_ipv4() {
            return unreachable(format!(
                "{} here and {peer} there are of different IP versions (choose the local address \
                 with `toward`)",
                source.describe()
            ));
        }
        Ok(())
    }

    /// The kernel would accept these, and every request would then fail.
    fn check_reaches(&self, source: &GidEntry, peer: Gid) -> Result<()> {
        let remedy = "choose the local address with `toward` and the peer's RDMA address";
        let obstacle = match self.port.distance(source, peer)? {
            Distance::BehindRouter if source.gid_type() == GidType::RoceV1 => {
                "a router lies between them, and RoCE v1 cannot cross one".to_owned()
            }
            // The user may know of a link that the routing table does not.
            Distance::NoRoute if !self.is_pinned && !source.gid().is_like(peer) => {
                format!("only one of them is link-local ({remedy})")
            }
            Distance::NoRoute if !self.is_pinned => {
                format!("no route leads there by that interface (add one, or {remedy})")
            }
            _ => return Ok(()),
        };
        let (source, peer) = (source.describe(), peer.to_ip());
        unreachable(format!("{source} does not reach {peer}: {obstacle}"))
    }

    fn route_by(&self, peer: PortAddress, gids: Option<(GidEntry, Gid)>) -> Result<Route> {
        let global = gids.map(|(source, destination)| self.global_route(&source, destination));
        Ok(Route {
            port: self.port.number(),
            is_ethernet: self.is_ethernet,
            lid: peer.lid(),
            service_level: self.service_level,
            global: global.transpose()?,
        })
    }

    fn global_route(&self, source: &GidEntry, destination: Gid) -> Result<GlobalRoute> {
        let index = source.index();
        let too_far = |_| Error::NoAddress {
            port: self.port.number(),
            reason: format!(
                "it is in slot {index}, and the kernel takes only slots up to 255 (remove some \
                 addresses)"
            ),
        };
        Ok(GlobalRoute {
            destination: destination.to_bytes(),
            source: source.gid().to_bytes(),
            source_index: index.try_into().map_err(too_far)?,
            source_is_roce_v2: source.gid_type() == GidType::RoceV2,
            interface: source.interface,
            flow_label: self.flow_label,
            hop_limit: self.hop_limit,
            traffic_class: self.traffic_class,
        })
    }

    /// The route along a `path` that the connection manager chose. A priority or a flow label that
    /// was set here takes the place of the path's.
    pub fn route_along(&self, path: &AhAttr) -> Result<Route> {
        fn or<N: Default + PartialEq>(own: N, given: N) -> N {
            if own == N::default() { given } else { own }
        }
        let (grh, port) = (&path.grh, self.port.number());
        let global = if path.is_global == 0 {
            None
        } else {
            let mut gids = self.port.gids()?.into_iter();
            let source = gids.find(|entry| entry.index() == u32::from(grh.sgid_index));
            let source = source.ok_or_else(|| Error::NoAddress {
                port,
                reason: "the connection's address has left its table (connect again)".to_owned(),
            })?;
            Some(GlobalRoute {
                flow_label: or(self.flow_label, grh.flow_label),
                hop_limit: grh.hop_limit,
                traffic_class: or(self.traffic_class, grh.traffic_class),
                ..self.global_route(&source, Gid::from_bytes(grh.dgid))?
            })
        };
        Ok(Route {
            port,
            is_ethernet: self.is_ethernet,
            lid: if self.is_ethernet { 0 } else { path.dlid },
            service_level: or(self.service_level, path.sl),
            global,
        })
    }
}

impl Error {
    /// Explains a refused command that has the kernel look for the peer's MAC address, if it was
    /// that which failed.
    pub(crate) fn unresolved(route: &Route, errno: Errno) -> Option<Self> {
        let global = route.global.filter(|_| route.is_ethernet)?;
        let [from, to] =
            [global.source, global.destination].map(|gid| Gid::from_bytes(gid).to_ip());
        let interface = rdma_sys::interface(global.interface);
        let on = interface.map_or(String::new(), |interface| format!(" on {}", interface.name));
        let reason = match errno {
            Errno::ETIMEDOUT => format!(
                "{to} did not answer address resolution from {from}{on} within a second (check that \
                 it is up, and answers ping from that interface)"
            ),
            Errno::EHOSTUNREACH | Errno::ENETUNREACH | Errno::EADDRNOTAVAIL => {
                format!("no route leads from {from}{on} to {to} (see ip route)")
            }
            _ => return None,
        };
        Some(Self::Unreachable { reason })
    }
}
