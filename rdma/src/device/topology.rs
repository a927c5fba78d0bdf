//! Where a device sits in the machine.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use rdma_sys::topology::{self, PciLocation, Shared};

use super::DeviceInfo;
use crate::types::error::{Error, Result};

/// The address of a PCI function, such as a card or a GPU. It parses as `lspci` and `nvidia-smi`
/// print it.
///
/// ```
/// let gpu: rdma::PciAddress = "00000000:3B:00.0".parse()?;
/// assert_eq!(gpu, "3b:00.0".parse()?);
/// assert_eq!(gpu.to_string(), "0000:3b:00.0");
/// # Ok::<(), rdma::Error>(())
/// ```
#[doc(alias = "bdf")]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress(topology::PciAddress);

/// What lies between two PCI devices. The nearer is the lesser, so `min_by_key` finds the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum PciDistance {
    /// Nothing: they are functions of one card.
    SameCard,
    /// Only PCIe switches.
    #[doc(alias = "PIX", alias = "PXB")]
    SameSwitch,
    /// One host bridge.
    #[doc(alias = "PHB")]
    SameHostBridge,
    /// Two host bridges of one NUMA node.
    #[doc(alias = "NODE")]
    SameNumaNode,
    /// The link between two NUMA nodes.
    #[doc(alias = "SYS")]
    OtherNumaNode,
}

impl DeviceInfo {
    /// Its card's PCI address. Soft-RoCE and the software NIC have none.
    pub fn pci_address(&self) -> Option<PciAddress> {
        Some(PciAddress(self.listed.location.as_ref()?.address))
    }

    /// The NUMA node that its card is attached to, if the machine's firmware says.
    pub fn numa_node(&self) -> Option<u32> {
        self.listed.location.as_ref()?.numa_node
    }

    /// The CPUs that are nearest to its card, by number; none if it has no PCI address.
    #[doc(alias = "local_cpulist")]
    pub fn nearby_cpus(&self) -> &[usize] {
        (self.listed.location.as_ref()).map_or(&[], |location| &location.cpus)
    }

    /// How far its card is from another PCI device, or `None` if it has no PCI address.
    ///
    /// ```no_run
    /// let gpu = "3b:00.0".parse()?;
    /// for device in rdma::Device::list()? {
    ///     println!("{}: {:?}", device.name(), device.distance_to(gpu)?);
    /// }
    /// # Ok::<(), rdma::Error>(())
    /// ```
    ///
    /// # Errors
    /// The machine has no device at `other`.
    pub fn distance_to(&self, other: PciAddress) -> Result<Option<PciDistance>> {
        const OPERATION: &str = "find the PCI device";
        let found = PciLocation::under(Path::new("/"), other.0)
            .map_err(|errno| Error::system(OPERATION, errno))?;
        let missing = || {
            Error::invalid(
                OPERATION,
                format!("there is none at {other} (see lspci -D)"),
            )
        };
        let other = found.ok_or_else(missing)?;
        let own = self.listed.location.as_ref();
        Ok(own.map(|own| match own.shared_with(&other) {
            Shared::Card => PciDistance::SameCard,
            Shared::Switch => PciDistance::SameSwitch,
            Shared::HostBridge => PciDistance::SameHostBridge,
            Shared::NumaNode => PciDistance::SameNumaNode,
            Shared::Machine => PciDistance::OtherNumaNode,
        }))
    }
}

impl FromStr for PciAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let reason = || format!("{text:?} is not like 0000:3b:00.0 or 3b:00.0");
        let address = topology::PciAddress::parse(text.trim());
        (address.map(Self)).ok_or_else(|| Error::malformed("a PCI address", reason()))
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PciAddress({self})")
    }
}

impl fmt::Display for PciDistance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::SameCard => "same card",
            Self::SameSwitch => "same PCIe switch",
            Self::SameHostBridge => "same host bridge",
            Self::SameNumaNode => "same NUMA node",
            Self::OtherNumaNode => "another NUMA node",
        })
    }
}
