//! What is known about a device before it is opened.

use std::fmt;
use std::path::PathBuf;

use crate::abi::driver_id;
use crate::topology::PciLocation;

/// The kernel driver behind a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DriverKind {
    Mlx4,
    Mlx5,
    Hns,
    Efa,
    Rxe,
    /// A driver with no provider, by name.
    Other(String),
}

impl DriverKind {
    /// The number that every ioctl must carry.
    pub fn id(&self) -> u32 {
        match self {
            Self::Mlx4 => driver_id::MLX4,
            Self::Mlx5 => driver_id::MLX5,
            Self::Hns => driver_id::HNS,
            Self::Efa => driver_id::EFA,
            Self::Rxe => driver_id::RXE,
            Self::Other(_) => driver_id::UNKNOWN,
        }
    }
}

impl fmt::Display for DriverKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Mlx4 => "mlx4",
            Self::Mlx5 => "mlx5",
            Self::Hns => "hns",
            Self::Efa => "efa",
            Self::Rxe => "rxe",
            Self::Other(name) => name,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PciId {
    pub vendor: u16,
    pub device: u16,
}

/// A listed device. The software NIC starts from [`new`](Self::new), and has no files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    pub name: String,
    pub driver: DriverKind,
    pub driver_id: u32,
    /// The version of the driver's own part of the ABI.
    pub abi_version: u32,
    /// In host order.
    pub node_guid: u64,
    /// The kernel's `enum rdma_node_type`; 1 is a channel adapter.
    pub node_type: u8,
    /// The firmware version, as the driver words it.
    pub firmware: Option<String>,
    pub board_id: Option<String>,
    pub pci: Option<PciId>,
    pub location: Option<Box<PciLocation>>,
    /// Where its node should be. A container may lack it.
    pub node: Option<PathBuf>,
    /// The major and minor number that the node must have.
    pub node_number: Option<(u32, u32)>,
    /// Its directory under `/sys/class/infiniband`.
    pub sysfs: Option<PathBuf>,
}

impl DeviceInfo {
    pub fn is_iwarp(&self) -> bool {
        const RNIC: u8 = 4;
        self.node_type == RNIC
    }

    pub fn new(name: impl Into<String>, driver: DriverKind, abi_version: u32) -> Self {
        const CHANNEL_ADAPTER: u8 = 1;
        Self {
            name: name.into(),
            driver_id: driver.id(),
            driver,
            abi_version,
            node_guid: 0,
            node_type: CHANNEL_ADAPTER,
            firmware: None,
            board_id: None,
            pci: None,
            location: None,
            node: None,
            node_number: None,
            sysfs: None,
        }
    }
}
