//! Listing the machine's RDMA devices from sysfs.

use std::path::Path;
use std::{fs, io};

use crate::sysfs::{decimal, hexadecimal, parsed, text};
use crate::topology::PciLocation;
use crate::{DeviceInfo, DriverKind, Errno, PciId};

/// Every device that the kernel offers to this network namespace, by name, whether or not it can
/// be opened.
pub fn devices() -> Result<Vec<DeviceInfo>, Errno> {
    devices_under(Path::new("/"))
}

/// The devices of the `sys` and `dev` trees under `root`.
pub fn devices_under(root: &Path) -> Result<Vec<DeviceInfo>, Errno> {
    let entries = match fs::read_dir(root.join("sys/class/infiniband_verbs")) {
        // The class exists only once `ib_uverbs` is loaded.
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.collect::<Result<Vec<_>, _>>()?,
    };
    let mut devices = Vec::new();
    for entry in entries {
        devices.extend(describe(root, &entry.path())?);
    }
    devices.sort_by(|left, right| left.name.cmp(&right.name));
    Ok(devices)
}

/// `None` for an entry that is not a device, and for a device that has just gone.
fn describe(root: &Path, uverbs: &Path) -> Result<Option<DeviceInfo>, Errno> {
    let name = text(uverbs, "ibdev")?;
    let abi_version = parsed(uverbs, "abi_version", decimal)?;
    let (Some(name), Some(abi_version), Some(node)) = (name, abi_version, uverbs.file_name())
    else {
        return Ok(None);
    };
    let sysfs = root.join("sys/class/infiniband").join(&name);
    // In exclusive mode this class shows only our namespace's devices, and uverbs' shows them all.
    if !sysfs.try_exists()? {
        return Ok(None);
    }
    let plain = DeviceInfo::new(name, driver(&sysfs)?, abi_version);
    let vendor = parsed(&sysfs, "device/vendor", hexadecimal)?;
    let device = parsed(&sysfs, "device/device", hexadecimal)?;
    Ok(Some(DeviceInfo {
        node_guid: parsed(&sysfs, "node_guid", hexadecimal)?.unwrap_or(0),
        node_type: parsed(&sysfs, "node_type", node_type)?.unwrap_or(plain.node_type),
        firmware: text(&sysfs, "fw_ver")?.filter(|version| !version.is_empty()),
        board_id: text(&sysfs, "board_id")?,
        pci: (vendor.zip(device)).map(|(vendor, device)| PciId { vendor, device }),
        location: PciLocation::of(&sysfs.join("device"))?.map(Box::new),
        node: Some(root.join("dev/infiniband").join(node)),
        node_number: parsed(uverbs, "dev", node_number)?,
        sysfs: Some(sysfs),
        ..plain
    }))
}

/// Devices can be renamed, so the name says nothing about the driver.
fn driver(sysfs: &Path) -> Result<DriverKind, Errno> {
    // These two come first, because a software device may sit on any card. Only rxe has this file,
    // and siw does not let its description be changed.
    if sysfs.join("parent").is_file() {
        return Ok(DriverKind::Rxe);
    }
    if text(sysfs, "node_desc")?.is_some_and(|text| text == "Software iWARP stack") {
        return Ok(DriverKind::Other("siw".to_owned()));
    }
    let link = fs::read_link(sysfs.join("device/driver")).unwrap_or_default();
    let name = link.file_name().and_then(|name| name.to_str());
    Ok(match name.unwrap_or("unknown") {
        "mlx4_core" => DriverKind::Mlx4,
        "mlx5_core" | "mlx5_core.sf" => DriverKind::Mlx5,
        "hns3" => DriverKind::Hns,
        "efa" => DriverKind::Efa,
        other => DriverKind::Other(other.to_owned()),
    })
}

/// Reads `1: CA`.
fn node_type(text: &str) -> Option<u8> {
    decimal(text.split_once(':')?.0)
}

fn node_number(text: &str) -> Option<(u32, u32)> {
    let (major, minor) = text.split_once(':')?;
    decimal(major).zip(decimal(minor))
}

/// A port's standard counters and its driver's own, by name. `sysfs` is its device's directory.
pub fn port_counters(sysfs: &Path, port: u8) -> Result<Vec<(String, u64)>, Errno> {
    /// For how many milliseconds the kernel caches the counters beside it.
    const NOT_A_COUNTER: &str = "lifespan";
    let port = sysfs.join(format!("ports/{port}"));
    port.metadata()?;
    let mut counters = Vec::new();
    for directory in ["counters", "hw_counters"].map(|name| port.join(name)) {
        let entries = match fs::read_dir(&directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            entries => entries?,
        };
        for entry in entries {
            let name = entry?.file_name().to_string_lossy().into_owned();
            let value = parsed(&directory, &name, decimal)?.filter(|_| name != NOT_A_COUNTER);
            counters.extend(value.map(|value| (name, value)));
        }
    }
    Ok(counters)
}

#[cfg(test)]
mod tests;
