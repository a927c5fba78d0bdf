//! A device's ports, and what they say about themselves.

use std::fmt;
use std::net::Ipv6Addr;

use rdma_sys::abi::{gid_type, link_layer, port_flag, port_state};

use super::Device;
use crate::device::address::GidEntry;
use crate::types::error::{Error, Result};
use crate::types::mtu::PathMtu;
use crate::types::util::readable;

/// One of a device's ports. Each query asks the kernel afresh.
///
/// ```
/// let port = rdma::Device::open("sim:mlx5")?.port(1)?;
/// assert_eq!(port.attributes()?.state(), rdma::PortState::Active);
/// let local = port.toward("127.0.0.1".parse()?)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Port {
    pub(crate) device: Device,
    number: u8,
}

/// How far a port is from carrying traffic.
#[doc(alias = "ibv_port_state")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PortState {
    /// It has no link.
    Down,
    /// It has a link, and waits for a subnet manager.
    Init,
    /// The subnet manager has configured it, but has yet to start it.
    Armed,
    /// It carries traffic.
    Active,
}

/// The kind of network that a port is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LinkLayer {
    /// Ports are addressed by LID.
    InfiniBand,
    /// RoCE: ports are addressed by GID, which is an IP address.
    Ethernet,
    /// AWS's own network: ports are addressed by GID, which is not an IP address.
    Efa,
}

readable! {
    /// A port's state and limits at one moment.
    #[doc(alias = "ibv_port_attr")]
    pub struct PortAttributes {
        /// Whether it carries traffic.
        state: PortState,
        /// The kind of network that it is on.
        link_layer: LinkLayer,
        /// The largest path MTU that its link carries now.
        active_mtu: PathMtu,
        /// The largest path MTU that it could carry.
        max_mtu: PathMtu,
        /// The longest message, in bytes.
        #[doc(alias = "max_msg_sz")]
        max_message: u32,
        /// Its InfiniBand address; 0 on other networks.
        lid: u16,
        /// How many low bits of the LID choose among paths to it.
        lmc: u8,
        /// Its subnet manager's LID.
        #[doc(alias = "sm_lid")]
        subnet_manager_lid: u16,
        /// Whether every packet needs a global route header, as on RoCE.
        #[doc(alias = "IBV_QPF_GRH_REQUIRED")]
        needs_global_route: bool,
        /// The kernel's `IB_PORT_*` bits.
        #[doc(alias = "port_cap_flags")]
        capability_flags: u32,
        /// How many slots its GID table has.
        #[doc(alias = "gid_tbl_len")]
        gid_slots: u32,
        /// How many slots its P_Key table has.
        #[doc(alias = "pkey_tbl_len")]
        p_key_slots: u16,
        /// How many packets it has dropped for a wrong P_Key.
        #[doc(alias = "bad_pkey_cntr")]
        p_key_violations: u32,
        /// How many datagrams it has dropped for a wrong Q_Key.
        #[doc(alias = "qkey_viol_cntr")]
        q_key_violations: u32,
        /// How many lanes its link uses; 0 if the driver's code is unknown.
        #[doc(alias = "active_width")]
        lanes: u8,
        /// Each lane's nominal speed in Mbit/s; 0 if the driver's code is unknown.
        #[doc(alias = "active_speed")]
        lane_megabits: u32,
        /// InfiniBand's code for the state of the cable; 5 is a link that is up.
        #[doc(alias = "phys_state")]
        physical_state: u8,
    }
}

/// By the number of the bit that the kernel sets.
const LANES: [u8; 5] = [1, 4, 8, 12, 2];
const LANE_MEGABITS: [u32; 9] = [
    2_500, 5_000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000, 200_000,
];

impl Device {
    /// The port of this number, counting from 1.
    ///
    /// # Errors
    /// There is none.
    pub fn port(&self, number: u8) -> Result<Port> {
        let count = self.attributes().ports;
        self.ports()
            .find(|port| port.number == number)
            .ok_or(Error::NoSuchPort {
                port: number,
                count,
            })
    }

    /// Every port.
    pub fn ports(&self) -> impl Iterator<Item = Port> + use<'_> {
        (1..=self.attributes().ports).map(|number| Port {
            device: self.clone(),
            number,
        })
    }
}

/// A name such as `mlx5_0:1`, as the device's name and the port's number.
pub(super) fn split_name(name: &str) -> Option<(&str, &str)> {
    let (device, number) = name.rsplit_once(':')?;
    let number = number.trim();
    let is_number = !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit());
    // A software device's last option may be an IPv6 address, which has colons of its own.
    let value = name.rsplit_once('=').map_or("", |(_, value)| value.trim());
    (is_number && !device.trim().is_empty() && value.parse::<Ipv6Addr>().is_err())
        .then_some((device, number))
}

impl Port {
    /// Opens a device and gives one of its ports. The name is one that [`Device::open`] takes,
    /// with the port's number after a colon, as in `mlx5_0:1`. With no number it is the first port
    /// that is active, or else port 1.
    ///
    /// ```
    /// assert_eq!(rdma::Port::open("sim:mlx5:1")?.number(), 1);
    /// # Ok::<(), rdma::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`Device::open`], or there is no such port.
    pub fn open(name: &str) -> Result<Self> {
        if let Some((device, digits)) = split_name(name) {
            let too_large =
                |_| Error::malformed("a port's number", format!("{digits} is above 255"));
            return Device::open(device)?.port(digits.parse().map_err(too_large)?);
        }
        let device = Device::open(name)?;
        let is_active = |port: &Self| {
            port.attributes()
                .is_ok_and(|found| found.state == PortState::Active)
        };
        let active = device.ports().find(is_active);
        active.map_or_else(|| device.port(1), Ok)
    }

    /// Its number, counting from 1.
    pub fn number(&self) -> u8 {
        self.number
    }

    /// The device that it is on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Its state and limits.
    ///
    /// # Errors
    /// The device is gone.
    #[doc(alias = "ibv_query_port")]
    pub fn attributes(&self) -> Result<PortAttributes> {
        let extended = self
            .device
            .0
            .driver
            .query_port(self.number)
            .map_err(|errno| Error::kernel("query the port", errno))?;
        let queried = extended.legacy_resp;
        // mlx5 reports no MTU at all on a link too small for 256 bytes; others report 256.
        let mtu = |code| PathMtu::from_code(code).unwrap_or(PathMtu::Mtu256);
        let speed = extended.active_speed_ex.max(queried.active_speed.into());
        let is_ethernet = queried.link_layer == link_layer::ETHERNET;
        let is_efa = self.device.info().driver() == "efa";
        Ok(PortAttributes {
            state: match queried.state {
                port_state::INIT => PortState::Init,
                port_state::ARMED => PortState::Armed,
                port_state::ACTIVE | port_state::ACTIVE_DEFER => PortState::Active,
                _ => PortState::Down,
            },
            link_layer: if is_ethernet {
                LinkLayer::Ethernet
            } else if is_efa {
                LinkLayer::Efa
            } else {
                LinkLayer::InfiniBand
            },
            active_mtu: mtu(queried.active_mtu),
            max_mtu: mtu(queried.max_mtu),
            max_message: queried.max_msg_sz,
            lid: queried.lid,
            lmc: queried.lmc,
            subnet_manager_lid: queried.sm_lid,
            needs_global_route: is_ethernet
                || is_efa
                || queried.flags & port_flag::GRH_REQUIRED != 0,
            capability_flags: queried.port_cap_flags,
            gid_slots: queried.gid_tbl_len,
            p_key_slots: queried.pkey_tbl_len,
            p_key_violations: queried.bad_pkey_cntr,
            q_key_violations: queried.qkey_viol_cntr,
            lanes: LANES
                .get(queried.active_width.trailing_zeros() as usize)
                .copied()
                .unwrap_or(0),
            lane_megabits: LANE_MEGABITS
                .get(speed.trailing_zeros() as usize)
                .copied()
                .unwrap_or(0),
            physical_state: queried.phys_state,
        })
    }

    /// The slots of its GID table that are in use, by any network namespace.
    ///
    /// # Errors
    /// The device is gone.
    #[doc(alias = "ibv_query_gid", alias = "ibv_query_gid_table")]
    pub fn gids(&self) -> Result<Vec<GidEntry>> {
        let driver = &self.device.0.driver;
        let mut table = (driver.query_gid_table())
            .map_err(|errno| Error::kernel("read the GID table", errno))?;
        table.retain(|entry| entry.port_num == u32::from(self.number));
        let assignments = match table.iter().all(|entry| entry.gid_type == gid_type::IB) {
            true => vec![None; table.len()],
            false => (driver.network().assignments(&table)).map_err(Error::routing_tables)?,
        };
        let entries = table.iter().zip(assignments);
        Ok(entries
            .map(|(entry, assignment)| GidEntry::new(entry, assignment))
            .collect())
    }

    /// Its P_Key table, slot by slot.
    ///
    /// # Errors
    /// The device is gone.
    #[doc(alias = "ibv_query_pkey")]
    pub fn p_keys(&self) -> Result<Vec<u16>> {
        let keys = (0..self.attributes()?.p_key_slots)
            .map(|index| self.device.0.driver.query_p_key(self.number, index));
        keys.collect::<Result<_, _>>()
            .map_err(|errno| Error::kernel("read the P_Key table", errno))
    }
}

#[cfg(test)]
#[test]
fn the_end_of_an_ipv6_address_is_not_a_ports_number() {
    assert_eq!(split_name("mlx5_0:2"), Some(("mlx5_0", "2")));
    assert_eq!(split_name("sim:hns,address=fd00::1"), None);
    let name = "sim:hns,address=10.0.0.1";
    assert_eq!(split_name(&format!("{name}:1")), Some((name, "1")));
}

impl fmt::Display for PortState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Display for LinkLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
