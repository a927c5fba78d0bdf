//! Ports, addresses and paths, as in `cma.c`.

use super::{Cm, Due, Id, Path, Phase, require};
use crate::engine::{Port, Roce, Time};
use crate::frontend::Link;
use rdma_sys::Errno;
use rdma_sys::abi::AhAttr;
use rdma_sys::abi::cm::QueryRouteResp;
use rdma_sys::cm::event_code;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use zerocopy::FromZeros;

/// The default of `net.ipv4.ip_local_port_range`.
const EPHEMERAL_PORTS: RangeInclusive<u16> = 32768..=60999;
/// How often the neighbour table asks again.
const LOOKUP_INTERVAL: Time = Time::from_secs(1);
const HOP_LIMIT: u8 = 64;

impl Id {
    /// Whether, as a listener, it takes requests to `address`. An IPv6 wildcard takes both versions.
    fn hears(&self, address: IpAddr) -> bool {
        let own = self.local.ip();
        own == address || own.is_unspecified() && (own.is_ipv6() || address.is_ipv4())
    }
}

impl Cm<'_> {
    pub(super) fn port(&self, node: usize) -> &Port {
        &self.devices[node].port
    }

    /// The node that has `address`, if packets from `sender` get there now.
    pub(super) fn reachable(&self, sender: usize, address: IpAddr) -> Option<usize> {
        let mut nodes = 0..self.devices.len();
        nodes
            .find(|&node| self.port(node).owns(address))
            .filter(|&node| {
                self.port(node).up
                    && self.port(node).link == self.port(sender).link
                    && !self.switch.cuts.contains(&(sender, node))
            })
    }

    pub(super) fn listener(&self, node: usize, address: SocketAddr) -> Option<u32> {
        let mut owners = self.all.ports.get(&(node, address.port()))?.iter().copied();
        owners.find(|number| {
            let id = &self.all.ids[number];
            id.phase == Phase::Listening && !id.is_silent && id.hears(address.ip())
        })
    }

    fn check_port(&self, number: u32, address: SocketAddr, reuse: bool) -> Result<(), Errno> {
        let owners = self
            .all
            .ports
            .get(&(self.all.ids[&number].node, address.port()));
        for other in owners
            .into_iter()
            .flatten()
            .filter(|other| **other != number)
        {
            let other = &self.all.ids[other];
            if reuse && other.reuses_address {
                continue;
            }
            if address.ip().is_unspecified() || other.local.ip().is_unspecified() {
                return Err(Errno::EADDRNOTAVAIL);
            }
            if address.ip() == other.local.ip() {
                return Err(Errno::EADDRINUSE);
            }
        }
        Ok(())
    }

    fn free_port(&mut self, node: usize) -> Result<u16, Errno> {
        let count = EPHEMERAL_PORTS.len() as u16;
        for _ in 0..count {
            self.all.ports_tried = (self.all.ports_tried + 1) % count;
            let port = EPHEMERAL_PORTS.start() + self.all.ports_tried;
            if self.all.ports.get(&(node, port)).is_none_or(Vec::is_empty) {
                return Ok(port);
            }
        }
        Err(Errno::EADDRNOTAVAIL)
    }

    pub(super) fn bind(&mut self, number: u32, mut address: SocketAddr) -> Result<(), Errno> {
        let Id {
            node,
            phase,
            reuses_address,
            ..
        } = *self.all.id(number);
        require(phase == Phase::Idle)?;
        let has_device = !address.ip().is_unspecified();
        if has_device && !self.port(node).owns(address.ip()) {
            return Err(Errno::EADDRNOTAVAIL);
        }
        if has_device && self.devices[node].unplugged {
            return Err(Errno::ENODEV);
        }
        match address.port() {
            0 => address.set_port(self.free_port(node)?),
            _ => self.check_port(number, address, reuses_address)?,
        }
        let owners = self.all.ports.entry((node, address.port()));
        owners.or_default().push(number);
        let id = self.all.id(number);
        (id.phase, id.local, id.has_device) = (Phase::Bound, address, has_device);
        Ok(())
    }

    pub(super) fn listen(&mut self, number: u32, backlog: u32) -> Result<(), Errno> {
        if self.all.id(number).phase != Phase::Bound {
            self.bind(number, (Ipv4Addr::UNSPECIFIED, 0).into())?;
        }
        self.check_port(number, self.all.ids[&number].local, false)?;
        let id = self.all.id(number);
        (id.phase, id.reuses_address, id.backlog) = (Phase::Listening, false, backlog);
        Ok(())
    }

    pub(super) fn resolve_address(
        &mut self,
        number: u32,
        source: Option<SocketAddr>,
        peer: SocketAddr,
        timeout_ms: u32,
    ) -> Result<(), Errno> {
        if self.all.id(number).phase != Phase::Bound {
            let any: IpAddr = match peer {
                SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
                SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
            };
            self.bind(number, source.unwrap_or((any, 0).into()))?;
        }
        require(self.all.id(number).local.is_ipv4() == peer.is_ipv4())?;
        self.all.id(number).peer = peer;
        self.routed_source(number).ok_or(Errno::ENETUNREACH)?;
        self.all.id(number).phase = Phase::ResolvingAddress;
        let end = self.now + Time::from_millis(timeout_ms.into());
        self.all.set_timer(self.now, Due::Lookup(number, end));
        Ok(())
    }

    fn routed_source(&self, number: u32) -> Option<IpAddr> {
        let id = &self.all.ids[&number];
        let (nic, peer) = (&self.devices[id.node], id.peer.ip());
        // The interface outlives its RDMA device.
        let addresses = nic.port.addresses.iter().flatten().copied();
        addresses
            .filter(|_| nic.port.up || nic.unplugged)
            .find(|&own| {
                let is_allowed = id.local.ip().is_unspecified() || id.local.ip() == own;
                is_allowed && own.is_ipv4() == peer.is_ipv4() && nic.port.has_route(own, peer)
            })
    }

    pub(super) fn look_up(&mut self, number: u32, end: Time) {
        let Some(id) = self.all.ids.get(&number).filter(|id| !id.is_closed) else {
            return;
        };
        let failure = match self.routed_source(number) {
            None => Errno::ENETUNREACH,
            Some(_) if self.devices[id.node].unplugged => Errno::ENODEV,
            Some(source) if self.reachable(id.node, id.peer.ip()).is_some() => {
                let id = self.all.id(number);
                id.local.set_ip(source);
                (id.phase, id.has_device) = (Phase::AddressResolved, true);
                return self.all.raise(number, event_code::ADDR_RESOLVED, 0, None);
            }
            Some(_) if self.now < end => {
                let next = end.min(self.now + LOOKUP_INTERVAL);
                return self.all.set_timer(next, Due::Lookup(number, end));
            }
            Some(_) => Errno::ETIMEDOUT,
        };
        self.all.id(number).phase = Phase::Bound;
        self.all
            .raise(number, event_code::ADDR_ERROR, -failure.0, None);
    }

    /// On RoCE a path has the MTU of this end's link. A subnet manager knows both ends.
    pub(super) fn resolve_route(&mut self, number: u32) -> Result<(), Errno> {
        let Id {
            node, peer, phase, ..
        } = *self.all.id(number);
        require(phase == Phase::AddressResolved)?;
        let own = self.port(node);
        let far = self.reachable(node, peer.ip()).map(|far| self.port(far));
        let path = match (own.link, far) {
            (Link::Ethernet, _) => Path {
                mtu: own.mtu,
                has_grh: own.roce == Roce::V1,
            },
            (_, Some(far)) => Path {
                mtu: own.mtu.min(far.mtu),
                has_grh: own.requires_grh || far.requires_grh,
            },
            (_, None) => {
                self.all
                    .raise(number, event_code::ROUTE_ERROR, -Errno::EINVAL.0, None);
                return Ok(());
            }
        };
        let id = self.all.id(number);
        (id.phase, id.path) = (Phase::RouteResolved, Some(path));
        self.all.raise(number, event_code::ROUTE_RESOLVED, 0, None);
        Ok(())
    }

    pub(super) fn describe_route(&self, number: u32) -> QueryRouteResp {
        let id = &self.all.ids[&number];
        let mut route = QueryRouteResp::new_zeroed();
        (route.src_addr, route.dst_addr) = (id.local.into(), id.peer.into());
        if id.has_device {
            let (port, path) = (self.port(id.node), &mut route.ib_route[0]);
            (path.sgid, path.dgid) = (port.gid(id.local.ip()), port.gid(id.peer.ip()));
            path.pkey = [0xff; 2];
            path.mtu = id.path.map_or(0, |path| path.mtu.into());
            route.num_paths = id.path.is_some().into();
            route.node_guid = Port::guid_at(port.home).to_be_bytes();
            (route.ibdev_index, route.port_num) = (id.node as u32, Port::NUMBER);
        }
        route
    }

    /// Fails if the id's address has left the GID table.
    pub(super) fn address_vector(&self, id: &Id, path: Path) -> Result<AhAttr, Errno> {
        let port = self.port(id.node);
        let is_ethernet = port.link == Link::Ethernet;
        let source = (0..port.gid_slots).find(|&index| {
            port.address(index) == Some(id.local.ip())
                && (!is_ethernet || port.is_roce_v1(index) == path.has_grh)
        });
        let mut vector = AhAttr::new_zeroed();
        vector.grh.sgid_index = source.ok_or(Errno::ENOENT)? as u8;
        vector.grh.dgid = port.gid(id.peer.ip());
        (vector.grh.hop_limit, vector.grh.traffic_class) = (HOP_LIMIT, id.traffic_class);
        vector.dlid = port.lid(id.peer.ip());
        vector.is_global = (is_ethernet || path.has_grh).into();
        vector.port_num = Port::NUMBER;
        Ok(vector)
    }
}
