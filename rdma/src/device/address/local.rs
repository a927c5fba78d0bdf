//! The local end of a path.

use std::marker::PhantomData;
use std::sync::Arc;

use super::{GidEntry, PortAddress, RemotePort, RoceVersions};
use crate::device::{LinkLayer, Port, PortAttributes};
use crate::types::error::{Error, Result, check_range};
use crate::types::mtu::{FixedMtu, LinkMtu, Mtu, Negotiated, PathMtu};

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
    pub(super) source: GidEntry,
    /// The user named `source`, so nothing may take its place.
    pub(super) is_pinned: bool,
    pub(super) versions: RoceVersions,
    lid: u16,
    pub is_ethernet: bool,
    pub is_efa: bool,
    /// Packets carry a global route header even within the subnet.
    pub(super) is_global: bool,
    port_mtu: PathMtu,
    /// The user's limit on the MTU.
    mtu_limit: PathMtu,
    pub mtu: PathMtu,
    pub mtu_is_fixed: bool,
    pub max_message: u32,
    pub p_key_index: u16,
    pub service_level: u8,
    pub traffic_class: u8,
    pub(super) hop_limit: u8,
    pub(super) flow_label: u32,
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
    /// It is above the port's active MTU, or too large for the address's network interface.
    pub fn require_mtu<M: FixedMtu>(self) -> Result<LocalAddress<M>> {
        let mut origin = self.with_mtu(M::PATH)?.origin;
        Arc::make_mut(&mut origin).mtu_is_fixed = true;
        Ok(LocalAddress {
            origin,
            marker: PhantomData,
        })
    }

    /// Offers peers `mtu` instead of the largest that the link carries. The smaller offer is used.
    ///
    /// # Errors
    /// It is above the port's active MTU, or too large for the address's network interface.
    #[doc(alias = "path_mtu")]
    pub fn with_mtu(mut self, mtu: PathMtu) -> Result<Self> {
        let active = self.origin.largest_mtu(&self.origin.source);
        if mtu > active {
            return Err(Error::MtuAbovePort { asked: mtu, active });
        }
        let origin = Arc::make_mut(&mut self.origin);
        origin.mtu = mtu;
        origin.mtu_limit = mtu;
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
    /// An address that the library chose. `gids` is the port's table.
    pub(super) fn new(
        port: Port,
        attributes: &PortAttributes,
        gids: &[GidEntry],
        source: GidEntry,
    ) -> Self {
        let is_ethernet = attributes.link_layer == LinkLayer::Ethernet;
        let origin = Self {
            port,
            source,
            is_pinned: false,
            versions: RoceVersions::empty(),
            lid: if is_ethernet { 0 } else { attributes.lid },
            is_ethernet,
            is_efa: attributes.link_layer == LinkLayer::Efa,
            is_global: attributes.needs_global_route,
            port_mtu: attributes.active_mtu,
            mtu_limit: attributes.active_mtu,
            mtu: attributes.active_mtu,
            mtu_is_fixed: false,
            max_message: attributes.max_message,
            p_key_index: 0,
            service_level: 0,
            traffic_class: 0,
            hop_limit: DEFAULT_HOP_LIMIT,
            flow_label: 0,
        };
        origin.moved_to(gids, source)
    }

    /// The same settings, from another address of the port.
    pub(super) fn moved_to(&self, gids: &[GidEntry], source: GidEntry) -> Self {
        Self {
            source,
            versions: RoceVersions::in_table(gids, &source),
            mtu: self.largest_mtu(&source).min(self.mtu_limit),
            ..self.clone()
        }
    }

    /// The port reports the MTU of its own interface, and a VLAN or macvlan on that may have less.
    pub(super) fn largest_mtu(&self, source: &GidEntry) -> PathMtu {
        /// rxe allows 80 bytes for headers where the other drivers allow 96.
        const RXE_SAVING: u32 = 16;
        let Some(assignment) = source.assignment else {
            return self.port_mtu;
        };
        let is_rxe = self.port.device.info().driver() == "rxe";
        let bytes = (assignment.link_mtu).saturating_add(if is_rxe { RXE_SAVING } else { 0 });
        let fitting = LinkMtu::new(bytes).path_mtu().unwrap_or(PathMtu::Mtu256);
        fitting.min(self.port_mtu)
    }

    pub fn address(&self) -> PortAddress {
        PortAddress::new(self.lid, Some(self.source.gid()))
    }

    /// What a peer is told of it.
    pub fn as_remote(&self) -> RemotePort {
        RemotePort {
            address: self.address(),
            needs_grh: self.is_global && !self.is_ethernet,
            versions: self.versions,
        }
    }
}
