//! The part of `/sys` in which libibverbs finds devices.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io, process};

use rdma_sys::{DeviceInfo, DriverKind, Kernel};

const UVERBS_ABI_VERSION: u32 = 6;
/// The device number of `/dev/null`, which stands in for every node.
const NODE_NUMBER: &str = "1:3";

/// Lists `devices` under `root`, as `mlx5_0`, `mlx4_1` and so on.
///
/// The processes of one command share `root`, so it appears whole, and the first to write it wins.
pub fn write(root: &Path, devices: &[(Arc<dyn Kernel>, DeviceInfo)]) -> io::Result<()> {
    let draft = root.with_extension(process::id().to_string());
    let put = |path: String, text: String| {
        let path = draft.join("class").join(path);
        fs::create_dir_all(path.parent().expect("it has folders"))?;
        fs::write(path, text + "\n")
    };
    put(
        "infiniband_verbs/abi_version".into(),
        UVERBS_ABI_VERSION.to_string(),
    )?;
    for (index, (kernel, info)) in devices.iter().enumerate() {
        let name = format!("{}_{index}", info.driver);
        let node = |file| format!("infiniband_verbs/uverbs{index}/{file}");
        put(node("ibdev"), name.clone())?;
        put(node("dev"), NODE_NUMBER.into())?;
        put(node("abi_version"), info.abi_version.to_string())?;

        let device = |file: &str| format!("infiniband/{name}/{file}");
        let guid = [48, 32, 16, 0].map(|shift| format!("{:04x}", (info.node_guid >> shift) as u16));
        put(device("node_guid"), guid.join(":"))?;
        put(device("node_type"), info.node_type.to_string())?;
        if let Some(pci) = info.pci {
            let alias = format!("pci:v{:08X}d{:08X}sv", pci.vendor, pci.device);
            put(device("device/modalias"), alias)?;
        }
        let driver = match &info.driver {
            DriverKind::Hns => "hns3".to_owned(),
            DriverKind::Mlx4 | DriverKind::Mlx5 => format!("{}_core", info.driver),
            other => other.to_string(),
        };
        symlink(driver, draft.join("class").join(device("device/driver")))?;
        if let Some(board) = &info.board_id {
            put(device("board_id"), board.clone())?;
        }
        let keys = (0..).map_while(|index| kernel.p_key(1, index).ok());
        for (index, key) in keys.enumerate() {
            put(
                device(&format!("ports/1/pkeys/{index}")),
                format!("{key:#x}"),
            )?;
        }
    }
    match fs::rename(&draft, root) {
        Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => fs::remove_dir_all(draft),
        result => result,
    }
}
