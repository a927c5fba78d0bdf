//! On sysfs trees that are laid out as the kernel's.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use tempfile::TempDir;

use super::*;
use crate::topology::{PciAddress, Shared};

struct Tree(TempDir);

impl Tree {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, path: &str) -> PathBuf {
        let path = self.0.path().join("sys").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, path: &str, text: &str) {
        fs::write(self.path(path), format!("{text}\n")).unwrap();
    }

    fn link(&self, path: &str, target: &str) {
        symlink(self.path(target), self.path(path)).unwrap();
    }

    /// `path` leads from a host bridge to a function.
    fn pci(&self, path: &str, numa_node: i32) {
        let (directory, address) = (format!("devices/{path}"), path.rsplit('/').next().unwrap());
        self.write(&format!("{directory}/numa_node"), &numa_node.to_string());
        self.write(&format!("{directory}/local_cpulist"), "0-2,8,10-11");
        self.link(&format!("bus/pci/devices/{address}"), &directory);
    }

    fn uverbs(&self, name: &str) {
        self.write(&format!("class/infiniband_verbs/uverbs-{name}/ibdev"), name);
        self.write(
            &format!("class/infiniband_verbs/uverbs-{name}/abi_version"),
            "1",
        );
    }

    fn device(&self, name: &str, parent: &str, driver: &str) {
        self.uverbs(name);
        self.link(
            &format!("class/infiniband/{name}/device"),
            &format!("devices/{parent}"),
        );
        self.link(
            &format!("devices/{parent}/driver"),
            &format!("bus/drivers/{driver}"),
        );
    }

    fn devices(&self) -> Vec<DeviceInfo> {
        devices_under(self.0.path()).unwrap()
    }
}

const SWITCH: &str = "pci0000:00/0000:00:01.0/0000:01:00.0";

#[test]
fn a_card_has_its_address_node_and_cpus_and_so_has_its_sub_function() {
    let (tree, card) = (Tree::new(), format!("{SWITCH}/0000:02:00.0/0000:03:00.1"));
    tree.pci(&card, 1);
    tree.device("card", &card, "mlx5_core");
    tree.device("part", &format!("{card}/mlx5_core.sf.2"), "mlx5_core.sf");
    tree.pci("pci0000:80/0000:80:00.0", -1);
    tree.device("unplaced", "pci0000:80/0000:80:00.0", "hns3");
    let found = tree
        .devices()
        .into_iter()
        .map(|device| device.location.unwrap());
    let [card, part, unplaced] = found.collect::<Vec<_>>().try_into().unwrap();
    assert_eq!(card.address.to_string(), "0000:03:00.1");
    assert_eq!(card.numa_node, Some(1));
    assert_eq!(card.cpus, [0, 1, 2, 8, 10, 11]);
    assert_eq!(part, card);
    assert_eq!(unplaced.numa_node, None);
}

#[test]
fn the_distance_between_two_devices_is_the_nearest_thing_that_they_share() {
    let (tree, card) = (Tree::new(), format!("{SWITCH}/0000:02:00.0/0000:03:00.0"));
    tree.pci(&card, 0);
    tree.device("card", &card, "mlx5_core");
    let card = tree.devices().remove(0).location.unwrap();
    let at = |address| PciLocation::under(tree.0.path(), PciAddress::parse(address).unwrap());
    for (above, address, numa_node, shared) in [
        (
            format!("{SWITCH}/0000:02:00.0"),
            "0000:03:00.1",
            0,
            Shared::Card,
        ),
        (
            format!("{SWITCH}/0000:02:01.0"),
            "0000:04:00.0",
            0,
            Shared::Switch,
        ),
        (
            "pci0000:00/0000:00:02.0".into(),
            "0000:05:00.0",
            0,
            Shared::HostBridge,
        ),
        (
            "pci0000:40/0000:40:01.0".into(),
            "0000:41:00.0",
            0,
            Shared::NumaNode,
        ),
        (
            "pci0001:00/0001:00:01.0".into(),
            "0001:03:00.0",
            1,
            Shared::Machine,
        ),
    ] {
        assert_eq!(at(address), Ok(None));
        tree.pci(&format!("{above}/{address}"), numa_node);
        let other = at(address).unwrap().unwrap();
        assert_eq!(
            [card.shared_with(&other), other.shared_with(&card)],
            [shared; 2]
        );
    }
}

#[test]
fn pci_addresses_parse_as_tools_print_them() {
    let parse = |text| PciAddress::parse(text).map(|address| address.to_string());
    for text in ["0000:3b:00.1", "3B:00.1", "00000000:3B:00.1"] {
        assert_eq!(parse(text).as_deref(), Some("0000:3b:00.1"));
    }
    for text in [
        "",
        "3b:00",
        "3b:20.0",
        "100:00.0",
        "3b:00.8",
        "0:0:3b:00.0",
        "pci0000:00",
    ] {
        assert_eq!(parse(text), None, "{text}");
    }
}

#[test]
fn another_namespaces_device_is_not_listed_and_siw_is_named_on_any_card() {
    let tree = Tree::new();
    tree.uverbs("another-pods");
    tree.device("iwarp", "pci0000:00/0000:00:03.0", "mlx5_core");
    tree.write("class/infiniband/iwarp/node_desc", "Software iWARP stack");
    let listed = tree.devices().into_iter();
    let listed: Vec<_> = listed
        .map(|device| format!("{} {}", device.name, device.driver))
        .collect();
    assert_eq!(listed, ["iwarp siw"]);
}

#[test]
fn a_ports_counters_are_its_files_that_hold_a_count() {
    let tree = Tree::new();
    tree.write(
        "card/ports/1/counters/port_rcv_data",
        "18446744073709551615",
    );
    tree.write("card/ports/1/counters/symbol_error", "N/A (no PMA)");
    tree.write("card/ports/1/hw_counters/lifespan", "10");
    tree.write("card/ports/1/hw_counters/out_of_buffer", "7");
    let counters = port_counters(&tree.path("card"), 1).unwrap();
    let expected = [
        ("port_rcv_data".into(), u64::MAX),
        ("out_of_buffer".into(), 7),
    ];
    assert_eq!(counters, expected);
    assert_eq!(port_counters(&tree.path("card"), 2), Err(Errno::ENOENT));
}
