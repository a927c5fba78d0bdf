//! Where a PCI device sits: under which bridges, and beside which CPUs.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::Errno;
use crate::sysfs::{decimal, parsed};

/// A PCI function's domain, bus, device and function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress([u32; 4]);

impl PciAddress {
    /// Reads `0000:3b:00.0`. The domain may be longer, or left out.
    pub fn parse(text: &str) -> Option<Self> {
        let (rest, function) = text.split_once('.')?;
        let (rest, device) = rest.rsplit_once(':')?;
        let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
        let field = |digits, most| u32::from_str_radix(digits, 16).ok().filter(|n| *n <= most);
        Some(Self([
            field(domain, u32::MAX)?,
            field(bus, 0xff)?,
            field(device, 0x1f)?,
            field(function, 7)?,
        ]))
    }

    fn at_end_of(path: &Path) -> Option<Self> {
        Self::parse(path.file_name()?.to_str()?)
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [domain, bus, device, function] = self.0;
        f.pad(&format!("{domain:04x}:{bus:02x}:{device:02x}.{function}"))
    }
}

/// The nearest thing that two PCI devices share. The nearer is the lesser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shared {
    Card,
    Switch,
    HostBridge,
    NumaNode,
    Machine,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PciLocation {
    pub address: PciAddress,
    pub numa_node: Option<u32>,
    pub cpus: Vec<usize>,
    /// Its directory under `/sys/devices`, whose ancestors are the bridges above it.
    path: PathBuf,
}

impl PciLocation {
    /// `None` if the `sys` tree under `root` has no such device.
    pub fn under(root: &Path, address: PciAddress) -> Result<Option<Self>, Errno> {
        Self::of(&root.join(format!("sys/bus/pci/devices/{address}")))
    }

    /// The PCI function that a device in sysfs is, or is part of, as a sub-function is.
    pub(crate) fn of(device: &Path) -> Result<Option<Self>, Errno> {
        let device = match device.canonicalize().map_err(Errno::from) {
            Err(Errno::ENOENT | Errno::EACCES) => return Ok(None),
            device => device?,
        };
        let mut ancestors = device.ancestors();
        let found = ancestors.find_map(|path| Some((path, PciAddress::at_end_of(path)?)));
        let Some((path, address)) = found else {
            return Ok(None);
        };
        Ok(Some(Self {
            address,
            // It is -1 where the firmware does not say.
            numa_node: parsed(path, "numa_node", decimal)?,
            cpus: parsed(path, "local_cpulist", cpu_list)?.unwrap_or_default(),
            path: path.to_owned(),
        }))
    }

    pub fn shared_with(&self, other: &Self) -> Shared {
        let mut ancestors = self.path.ancestors();
        let common = ancestors.find(|ancestor| other.path.starts_with(ancestor));
        let name = common.and_then(Path::file_name).unwrap_or_default();
        if self.address.0[..3] == other.address.0[..3] {
            Shared::Card
        } else if common.and_then(PciAddress::at_end_of).is_some() {
            Shared::Switch
        } else if name.to_string_lossy().starts_with("pci") {
            Shared::HostBridge
        } else if self.numa_node == other.numa_node {
            Shared::NumaNode
        } else {
            Shared::Machine
        }
    }
}

/// Reads `0-3,8`.
fn cpu_list(text: &str) -> Option<Vec<usize>> {
    let mut cpus = Vec::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        cpus.extend((decimal::<u16>(first)?..=decimal(last)?).map(usize::from));
    }
    Some(cpus)
}
