//! What would stop RDMA from working, and what to do about it.
//!
//! A missing or forbidden device node, and a missing libibverbs, are `Device::open`'s errors.

use rdma::{Device, Error, LinkLayer, Port};
use std::{fs, net::IpAddr};

/// Programs that move real data register more than this.
const COMFORTABLE_LOCKED_MEMORY: u64 = 64 << 20;

pub fn no_device() -> String {
    let kernel_has_one =
        fs::read_dir("/sys/class/infiniband").is_ok_and(|mut all| all.next().is_some());
    let remedy = if kernel_has_one {
        "the kernel has one, but does not offer it to programs: run `modprobe ib_uverbs`"
    } else {
        "load your card's driver, or add Soft-RoCE with `rdma link add rxe0 type rxe netdev eth0`; \
         -d sim:mlx5, sim:mlx4 and sim:hns need neither a card nor root"
    };
    format!("no RDMA device found ({remedy})")
}

/// The port is down, or has no GID that a peer could use.
pub fn of_port(port: &Port) -> Option<String> {
    let best = match port.address() {
        Ok(local) => local.gid_entry(),
        Err(error) => return Some(error.to_string()),
    };
    let is_ethernet = port.attributes().ok()?.link_layer() == LinkLayer::Ethernet;
    let is_link_local = matches!(best.gid().to_ip(), IpAddr::V6(ip) if ip.is_unicast_link_local());
    (is_ethernet && is_link_local).then(|| {
        format!(
            "port {} has no usable GID beyond its own link, only {} (give {} an IP address)",
            port.number(),
            best.gid(),
            best.interface().unwrap_or("its network interface".into()),
        )
    })
}

pub fn locked_memory(device: &Device) -> Option<String> {
    let limit = device
        .locked_memory_limit()
        .filter(|limit| *limit < COMFORTABLE_LOCKED_MEMORY)?;
    // A privileged process is exempt, which only trying shows.
    let attempt = device
        .protection_domain()
        .and_then(|pd| pd.buffer(limit as usize + 1));
    matches!(attempt, Err(Error::LockedMemory { .. })).then(|| {
        format!(
            "the locked-memory limit is only {} KiB, and all registered memory counts against it \
             (raise it with ulimit -l, LimitMEMLOCK= under systemd, or --ulimit memlock= in Docker)",
            limit >> 10
        )
    })
}
