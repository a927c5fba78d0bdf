//! Which two ports to use, when the user names none.

use anyhow::Result;
use rdma::{Device, DeviceInfo, LinkLayer, PciAddress, PciDistance, Port};
use std::fs;

/// The two working ports that are nearest to a PCI device, or else to the CPU that this runs on.
/// There are fewer if the machine has fewer.
pub fn nearest_ports(near: Option<PciAddress>) -> Result<Vec<Port>> {
    let mut candidates = Vec::new();
    for listed in Device::list()? {
        let distance = match near {
            Some(other) => listed.distance_to(other)?,
            None => distance_from_cpu(&listed),
        };
        // `devinfo` says why a device does not open.
        let Ok(device) = Device::open(listed.name()) else {
            continue;
        };
        for port in device.ports().filter(|port| port.address().is_ok()) {
            candidates.push((distance, port.attributes()?.link_layer(), port));
        }
    }
    Ok(nearest_two(candidates))
}

fn distance_from_cpu(device: &DeviceInfo) -> Option<PciDistance> {
    /// Among the fields that follow the program's name.
    const PROCESSOR: usize = 36;
    device.pci_address()?;
    let status = fs::read_to_string("/proc/thread-self/stat").ok()?;
    let cpu = status
        .rsplit(')')
        .next()?
        .split_whitespace()
        .nth(PROCESSOR)?;
    Some(match device.nearby_cpus().contains(&cpu.parse().ok()?) {
        true => PciDistance::SameNumaNode,
        false => PciDistance::OtherNumaNode,
    })
}

/// A device that is not a card has no distance, and comes last. The second is of the first's kind.
fn nearest_two<T>(mut candidates: Vec<(Option<PciDistance>, LinkLayer, T)>) -> Vec<T> {
    candidates.sort_by_key(|(distance, ..)| (distance.is_none(), *distance));
    let mut kind = None;
    let alike = candidates.into_iter().filter(|(distance, link, _)| {
        let own = (distance.is_some(), *link);
        *kind.get_or_insert(own) == own
    });
    alike.map(|(.., port)| port).take(2).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use LinkLayer::{Ethernet, InfiniBand};
    use PciDistance::{OtherNumaNode, SameHostBridge, SameNumaNode, SameSwitch};

    #[test]
    fn the_nearest_card_is_joined_by_the_nearest_on_its_kind_of_network() {
        let machine = vec![
            (None, Ethernet, "rxe"),
            (Some(OtherNumaNode), Ethernet, "far"),
            (Some(SameNumaNode), Ethernet, "second"),
            (Some(SameHostBridge), InfiniBand, "other network"),
            (Some(SameSwitch), Ethernet, "first"),
        ];
        assert_eq!(nearest_two(machine.clone()), ["first", "second"]);
        assert_eq!(nearest_two(machine[..2].to_vec()), ["far"]);
        assert_eq!(nearest_two(machine[..1].to_vec()), ["rxe"]);
    }
}
