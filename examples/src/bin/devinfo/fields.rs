//! A device's and a port's attributes, under `ibv_devinfo`'s names and in its formats.

use rdma::mtu::PathMtu;
use rdma::{Device, DeviceInfo, PciAddress, PortAttributes, PortState, Result};
use serde_json::Value;
use std::fmt::{Display, LowerHex};

pub struct Field {
    pub name: &'static str,
    pub text: String,
    pub json: Value,
}

/// Those that are always printed, and those that `-v` adds.
pub struct Fields {
    pub brief: Vec<Field>,
    pub verbose: Vec<Field>,
}

fn field(name: &'static str, text: String, json: impl Into<Value>) -> Field {
    Field {
        name,
        text,
        json: json.into(),
    }
}

fn plain(name: &'static str, value: impl Display + Into<Value>) -> Field {
    field(name, value.to_string(), value)
}

fn hex(name: &'static str, value: impl LowerHex + Into<Value>, digits: usize) -> Field {
    field(name, format!("0x{value:0digits$x}"), value)
}

/// A word and the kernel's code for it.
fn coded(name: &'static str, word: impl Display + Into<Value>, code: impl Display) -> Field {
    field(name, format!("{word} ({code})"), word)
}

fn guid(name: &'static str, guid: u64) -> Field {
    let groups = [48, 32, 16, 0].map(|shift| format!("{:04x}", (guid >> shift) as u16));
    plain(name, groups.join(":"))
}

fn mtu(name: &'static str, mtu: PathMtu) -> Field {
    coded(name, mtu.bytes(), mtu as u8)
}

/// As Linux writes a list of CPUs: `0-3,8`.
fn ranges(cpus: &[usize]) -> String {
    let runs = cpus
        .chunk_by(|cpu, next| cpu + 1 == *next)
        .map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
    runs.collect::<Vec<_>>().join(",")
}

/// A device that is not a card has none of these.
fn location(info: &DeviceInfo, near: Option<PciAddress>) -> Result<Vec<Field>> {
    let cpus = Some(info.nearby_cpus()).filter(|cpus| !cpus.is_empty());
    let distance = near.map(|other| info.distance_to(other)).transpose()?;
    let fields = [
        (info.pci_address()).map(|address| plain("pci_address", address.to_string())),
        info.numa_node().map(|node| plain("numa_node", node)),
        cpus.map(|cpus| field("nearby_cpus", ranges(cpus), cpus)),
        (distance.flatten()).map(|distance| plain("pci_distance", distance.to_string())),
    ];
    Ok(fields.into_iter().flatten().collect())
}

pub fn of_device(device: &Device, near: Option<PciAddress>) -> Result<Fields> {
    let (info, limits) = (device.info(), device.attributes());
    let revision = limits.hardware_version();
    let (family, name) = (info.driver(), "provider");
    let mut brief = vec![
        // RoCE has InfiniBand's transport.
        match info.is_iwarp() {
            true => coded("transport", "iWARP", 1),
            false => coded("transport", "InfiniBand", 0),
        },
        match info.uses_libibverbs() {
            true => plain(name, format!("{family}, through libibverbs")),
            false => plain(name, family),
        },
    ];
    brief.extend(info.firmware().map(|version| plain("fw_ver", version)));
    brief.extend([
        guid("node_guid", info.node_guid()),
        guid("sys_image_guid", limits.system_image_guid()),
        hex("vendor_id", limits.vendor_id(), 4),
        plain("vendor_part_id", limits.vendor_part_id()),
        field("hw_ver", format!("{revision:#X}"), revision),
    ]);
    brief.extend(info.board_id().map(|board| plain("board_id", board)));
    brief.extend(location(info, near)?);
    brief.push(plain("phys_port_cnt", limits.ports()));
    let verbose = vec![
        hex("max_mr_size", limits.max_region_size(), 1),
        hex("page_size_cap", limits.page_sizes(), 1),
        plain("max_qp", limits.max_queue_pairs()),
        plain("max_qp_wr", limits.max_depth()),
        hex("device_cap_flags", limits.capability_flags(), 8),
        plain("max_sge", limits.max_segments()),
        plain("max_sge_rd", limits.max_read_segments()),
        plain("max_cq", limits.max_completion_queues()),
        plain("max_cqe", limits.max_completion_entries()),
        plain("max_mr", limits.max_regions()),
        plain("max_pd", limits.max_protection_domains()),
        plain("max_qp_rd_atom", limits.max_reads_served()),
        plain("max_qp_init_rd_atom", limits.max_reads_issued()),
        plain("atomics", limits.has_atomics()),
        plain("max_ah", limits.max_address_handles()),
        plain("max_srq", limits.max_shared_queues()),
        plain("max_srq_wr", limits.max_shared_depth()),
        plain("max_srq_sge", limits.max_shared_segments()),
        plain("max_pkeys", limits.max_p_keys()),
        plain("num_comp_vectors", limits.completion_vectors()),
    ];
    Ok(Fields { brief, verbose })
}

pub fn of_port(port: &PortAttributes) -> Fields {
    let (state, state_code) = match port.state() {
        PortState::Init => ("PORT_INIT", 2),
        PortState::Armed => ("PORT_ARMED", 3),
        PortState::Active => ("PORT_ACTIVE", 4),
        _ => ("PORT_DOWN", 1),
    };
    let brief = vec![
        coded("state", state, state_code),
        mtu("max_mtu", port.max_mtu()),
        mtu("active_mtu", port.active_mtu()),
        plain("sm_lid", port.subnet_manager_lid()),
        plain("port_lid", port.lid()),
        hex("port_lmc", port.lmc(), 2),
        plain("link_layer", port.link_layer().to_string()),
    ];
    let (lanes, gigabits) = (port.lanes(), f64::from(port.lane_megabits()) / 1000.0);
    let verbose = vec![
        hex("max_msg_sz", port.max_message(), 1),
        hex("port_cap_flags", port.capability_flags(), 8),
        hex("bad_pkey_cntr", port.p_key_violations(), 1),
        hex("qkey_viol_cntr", port.q_key_violations(), 1),
        plain("pkey_tbl_len", port.p_key_slots()),
        plain("gid_tbl_len", port.gid_slots()),
        field("active_width", format!("{lanes}X"), lanes),
        field("active_speed", format!("{gigabits:.1} Gbps"), gigabits),
        coded(
            "phys_state",
            physical_state(port.physical_state()),
            port.physical_state(),
        ),
    ];
    Fields { brief, verbose }
}

fn physical_state(code: u8) -> &'static str {
    match code {
        1 => "SLEEP",
        2 => "POLLING",
        3 => "DISABLED",
        4 => "PORT_CONFIGURATION TRAINING",
        5 => "LINK_UP",
        6 => "LINK_ERROR_RECOVERY",
        7 => "PHY TEST",
        _ => "unknown",
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn cpus_are_listed_in_ranges() {
        assert_eq!(super::ranges(&[0, 1, 2, 8, 10, 11]), "0-2,8,10-11");
    }
}
