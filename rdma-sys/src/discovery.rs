//! Listing the machine's RDMA devices from sysfs.

use std::path::Path;
use std::{fs, io};

use crate::{DeviceInfo, DriverKind, Errno, PciId};

/// Every device that the kernel offers to user space, by name, whether or not it can be opened.
pub fn devices() -> Result<Vec<DeviceInfo>, Errno> {
    devices_under(Path::new("/"))
}

/// The devices of the `sys` and `dev` trees under `root`.
pub fn devices_under(root: &Path) -> Result<Vec<DeviceInfo>, Errno> {
    let entries = match fs::read_dir(root.join("sys/class/infiniband_verbs")) {
        // The class exists only once `ib_uverbs` is loaded.
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut devices = Vec::new();
    for entry in entries {
        devices.extend(describe(root, &entry?.path()));
    }
    devices.sort_by(|left, right| left.name.cmp(&right.name));
    Ok(devices)
}

/// `None` for an entry that is not a device, and for a device that has just gone.
fn describe(root: &Path, uverbs: &Path) -> Option<DeviceInfo> {
    let name = text(uverbs, "ibdev")?;
    let sysfs = root.join("sys/class/infiniband").join(&name);
    let abi_version = text(uverbs, "abi_version")?.parse().ok()?;
    let plain = DeviceInfo::new(name, driver(&sysfs), abi_version);
    Some(DeviceInfo {
        node_guid: hexadecimal(&sysfs, "node_guid").unwrap_or(0),
        node_type: node_type(&sysfs).unwrap_or(plain.node_type),
        firmware: text(&sysfs, "fw_ver").filter(|version| !version.is_empty()),
        board_id: text(&sysfs, "board_id"),
        pci: pci_id(&sysfs),
        node: Some(root.join("dev/infiniband").join(uverbs.file_name()?)),
        node_number: node_number(uverbs),
        sysfs: Some(sysfs),
        ..plain
    })
}

/// Devices can be renamed, so the name says nothing about the driver.
fn driver(sysfs: &Path) -> DriverKind {
    // Only rxe has this file. It comes first because a software device may sit on any card.
    if sysfs.join("parent").is_file() {
        return DriverKind::Rxe;
    }
    let link = fs::read_link(sysfs.join("device/driver")).unwrap_or_default();
    match link
        .file_name()
        .and_then(|name| name.to_str())
        .unwrap_or("unknown")
    {
        "mlx4_core" => DriverKind::Mlx4,
        "mlx5_core" | "mlx5_core.sf" => DriverKind::Mlx5,
        "hns3" => DriverKind::Hns,
        other => DriverKind::Other(other.to_owned()),
    }
}

/// The file reads like `1: CA`.
fn node_type(sysfs: &Path) -> Option<u8> {
    text(sysfs, "node_type")?.split_once(':')?.0.parse().ok()
}

fn node_number(uverbs: &Path) -> Option<(u32, u32)> {
    let numbers = text(uverbs, "dev")?;
    let (major, minor) = numbers.split_once(':')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

fn pci_id(sysfs: &Path) -> Option<PciId> {
    let id = |file| hexadecimal(sysfs, file)?.try_into().ok();
    Some(PciId {
        vendor: id("device/vendor")?,
        device: id("device/device")?,
    })
}

fn text(directory: &Path, file: &str) -> Option<String> {
    Some(
        fs::read_to_string(directory.join(file))
            .ok()?
            .trim()
            .to_owned(),
    )
}

/// Reads `0x15b3` or `0002:c903:0001:0203`.
pub(crate) fn hexadecimal(directory: &Path, file: &str) -> Option<u64> {
    u64::from_str_radix(
        &text(directory, file)?
            .trim_start_matches("0x")
            .replace(':', ""),
        16,
    )
    .ok()
}
