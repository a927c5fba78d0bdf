//! The local end of a path, and the route from it to a peer.

use std::marker::PhantomData;
use std::sync::Arc;

use rdma_providers::driver::{GlobalRoute, Route};
use rdma_sys::abi::AhAttr;

use super::choice::best;
use super::{GidEntry, GidType, PortAddress};
use crate::device::{Port, PortAttributes};
use crate::types::error::{Error, Result, check_range};
use crate::types::mtu::{FixedMtu, Mtu, Negotiated, PathMtu};

const DEFAULT_HOP_LIMIT: u8 = 64;
const MAX_FLOW_LABEL: u32 = (1 << 20) - 1;
const MAX_SERVICE_LEVEL: u8 = 15;
/// On Ethernet the service level is the VLAN priority, which has three bits.
const MAX_VLAN_PRIORITY: u8 = 7;

/// A port, the address on it that packets leave from, and their MTU and priority.
///
/// ```
/// use rdma::mtu::Mtu1024;
///
/// let port = rdma::Device::open("sim:mlx5")?.port(1)?;
/// let local = port.address()?.with_traffic_class(106).require_mtu::<Mtu1024>()?;
/// assert_eq!(local.mtu().bytes(), 1024);
/// # Ok::<(), rdma::Error>(())
/// ```
#[doc(alias = "ibv_ah_attr")]
#[derive(Clone, Debug)]
pub struct LocalAddress<M: Mtu = Negotiated> {
    /// Shared with every queue pair that uses it.
    pub(crate) origin: Arc<Origin>,
    marker: PhantomData<M>,
}

/// A [`LocalAddress`] without its type.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub port: Port,
    source: GidEntry,
    lid: u16,
    pub is_ethernet: bool,
    /// Packets carry a global route header even within the subnet.
    is_global: bool,
    active_mtu: PathMtu,
    pub mtu: PathMtu,
    pub mtu_is_fixed: bool,
    pub max_message: u32,
    pub p_key_index: u16,
    pub service_level: u8,
    pub traffic_class: u8,
    hop_limit: u8,
    flow_label: u32,
}

impl LocalAddress {
    pub(super) fn new(origin: Origin) -> Self {
        Self {
            origin: Arc::new(origin),
            marker: PhantomData,
        }
    }

    /// Fixes the path MTU, in the type of this address and of every queue pair that uses it.
    ///
    /// # Errors
    /// It is above the port's active MTU.
    pub fn require_mtu<M: FixedMtu>(self) -> Result<LocalAddress<M>> {
        let mut origin = self.with_mtu(M::PATH)?.origin;
        Arc::make_mut(&mut origin).mtu_is_fixed = true;
        Ok(LocalAddress {
            origin,
            marker: PhantomData,
        })
    }

    /// Offers peers `mtu` instead of the port's active MTU. The smaller offer is used.
    ///
    /// # Errors
    /// It is above the port's active MTU.
    #[doc(alias = "path_mtu")]
    pub fn with_mtu(mut self, mtu: PathMtu) -> Result<Self> {
        if mtu > self.origin.active_mtu {
            return Err(Error::MtuAbovePort {
                asked: mtu,
                active: self.origin.active_mtu,
            });
        }
        Arc::make_mut(&mut self.origin).mtu = mtu;
        Ok(self)
    }
}

impl<M: Mtu> LocalAddress<M> {
    /// The port.
    pub fn port(&self) -> &Port {
        &self.origin.port
    }

    /// What peers send to.
    pub fn port_address(&self) -> PortAddress {
        self.origin.address()
    }

    /// The slot of the GID table that was chosen, as it was then.
    pub fn gid_entry(&self) -> GidEntry {
        self.origin.source
    }

    /// The path MTU that it offers, or requires.
    pub fn mtu(&self) -> PathMtu {
        self.origin.mtu
    }

    /// Sets the service level, which on Ethernet is the VLAN priority. The default is 0.
    ///
    /// # Errors
    /// It is above 15, or on Ethernet above 7.
    #[doc(alias = "sl")]
    pub fn with_service_level(mut self, service_level: u8) -> Result<Self> {
        let most = if self.origin.is_ethernet {
            MAX_VLAN_PRIORITY
        } else {
            MAX_SERVICE_LEVEL
        };
        check_range("a service level", service_level, 0, most)?;
        Arc::make_mut(&mut self.origin).service_level = service_level;
        Ok(self)
    }

    /// Sets the IP header's traffic class: the DSCP times four. The default is 0.
    #[doc(alias = "tos", alias = "dscp")]
    #[must_use]
    pub fn with_traffic_class(mut self, traffic_class: u8) -> Self {
        Arc::make_mut(&mut self.origin).traffic_class = traffic_class;
        self
    }

    /// Sets how many routers a packet may cross. The default is 64. For a RoCE v2 connection the
    /// kernel uses the route's own.
    #[must_use]
    pub fn with_hop_limit(mut self, hop_limit: u8) -> Self {
        Arc::make_mut(&mut self.origin).hop_limit = hop_limit;
        self
    }

    /// Sets the flow label, by which switches choose among equal paths. The default, 0, lets the
    /// driver derive one.
    ///
    /// # Errors
    /// It has more than 20 bits.
    pub fn with_flow_label(mut self, flow_label: u32) -> Result<Self> {
        check_range("a flow label", flow_label, 0, MAX_FLOW_LABEL)?;
        Arc::make_mut(&mut self.origin).flow_label = flow_label;
        Ok(self)
    }

    /// Chooses a partition by its slot in the [P_Key table](Port::p_keys). The default is 0.
    ///
    /// # Errors
    /// The table has no such slot.
    #[doc(alias = "pkey_index")]
    pub fn with_p_key_index(mut self, index: u16) -> Result<Self> {
        check_range(
            "a P_Key index",
            index,
            0,
            self.port().attributes()?.p_key_slots.saturating_sub(1),
        )?;
        Arc::make_mut(&mut self.origin).p_key_index = index;
        Ok(self)
    }
}

impl Origin {
    pub(super) fn new(
        port: Port,
        attributes: &PortAttributes,
        source: GidEntry,
        is_ethernet: bool,
        is_global: bool,
    ) -> Self {
        Self {
            port,
            source,
            lid: if is_ethernet { 0 } else { attributes.lid },
            is_ethernet,
            is_global,
            active_mtu: attributes.active_mtu,
            mtu: attributes.active_mtu,
            mtu_is_fixed: false,
            max_message: attributes.max_message,
            p_key_index: 0,
            service_level: 0,
            traffic_class: 0,
            hop_limit: DEFAULT_HOP_LIMIT,
            flow_label: 0,
        }
    }

    pub fn address(&self) -> PortAddress {
        PortAddress::new(self.lid, Some(self.source.gid()))
    }

    /// The route to `peer`. A datagram may leave from `any_source` of the peer's IP version; a
    /// connection's peer expects the address that it was told.
    pub fn route(&self, peer: PortAddress, any_source: bool) -> Result<Route> {
        let unreachable = |reason: String| Err(Error::Unreachable { reason });
        if self.is_ethernet && (peer.gid().is_none() || peer.lid() != 0) {
            return unreachable(format!(
                "this port is on Ethernet, and the peer's address is {peer} (put both ends on one kind of \
                 network; a RoCE peer must give its GID, as the C tools do with -g)"
            ));
        }
        if !self.is_ethernet && peer.lid() == 0 {
            return unreachable("this port is on InfiniBand, and the peer has no LID (put both ends on one kind of network)".to_owned());
        }
        let leaves_subnet =
            |gid: &super::Gid| gid.subnet_prefix() != self.source.gid().subnet_prefix();
        let global = match peer
            .gid()
            .filter(|gid| self.is_global || leaves_subnet(gid))
        {
            None => None,
            Some(gid) => {
                let (source, source_index) =
                    self.source_toward(gid.to_ip().is_ipv4(), any_source)?;
                if source.gid_type() == GidType::RoceV2
                    && source.gid().to_ip().is_ipv4() != gid.to_ip().is_ipv4()
                {
                    let local = source.gid().to_ip();
                    return unreachable(format!(
                        "{local} here and {peer} there are of different IP versions (choose the local address with `toward`)"
                    ));
                }
                Some(GlobalRoute {
                    destination: gid.to_bytes(),
                    source: source.gid().to_bytes(),
                    source_index,
                    source_is_roce_v2: source.gid_type() == GidType::RoceV2,
                    interface: source.interface,
                    flow_label: self.flow_label,
                    hop_limit: self.hop_limit,
                    traffic_class: self.traffic_class,
                })
            }
        };
        let (port, service_level) = (self.port.number(), self.service_level);
        Ok(Route {
            port,
            is_ethernet: self.is_ethernet,
            lid: peer.lid(),
            service_level,
            global,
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
                destination: grh.dgid,
                source: source.gid().to_bytes(),
                source_index: grh.sgid_index,
                source_is_roce_v2: source.gid_type() == GidType::RoceV2,
                interface: source.interface,
                flow_label: or(self.flow_label, grh.flow_label),
                hop_limit: grh.hop_limit,
                traffic_class: or(self.traffic_class, grh.traffic_class),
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

    /// The source GID's entry as it is now, since slots change hands.
    fn source_toward(&self, ipv4: bool, any_source: bool) -> Result<(GidEntry, u8)> {
        let no_address = |reason| Error::NoAddress {
            port: self.port.number(),
            reason,
        };
        let (gids, chosen) = (self.port.gids()?, self.source);
        let source = if any_source && self.is_ethernet && chosen.gid().to_ip().is_ipv4() != ipv4 {
            best(&gids, None, ipv4).map_err(no_address)?
        } else {
            let same = gids.into_iter().filter(|entry| {
                (entry.gid(), entry.gid_type()) == (chosen.gid(), chosen.gid_type())
            });
            // Each VLAN on a port repeats its link-local GID.
            same.min_by_key(|entry| entry.interface != chosen.interface)
                .ok_or_else(|| {
                    no_address(format!(
                        "{} has left its table (choose the local address again)",
                        chosen.gid().to_ip()
                    ))
                })?
        };
        let index = source.index();
        let too_far = |_| {
            no_address(format!(
                "it is in slot {index}, and the kernel takes only slots up to 255 (remove some addresses)"
            ))
        };
        Ok((source, index.try_into().map_err(too_far)?))
    }
}
