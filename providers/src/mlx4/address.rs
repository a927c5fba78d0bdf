//! Address vectors. The kernel has no part in them: it offers mlx4 no create command.

use std::net::Ipv6Addr;

use rdma_sys::endian::{Be16, Be32};
use rdma_sys::neighbour::NextHop;

use super::layout::{DatagramSegment, vector};
use crate::driver::Route;

/// The device takes a RoCE packet for a multicast one only by its LID.
const MULTICAST_LID: u16 = 0xc000;

/// A WQE's datagram segment, without the queue pair and Q_Key. `hop` is given on Ethernet.
pub fn segment(domain: u32, route: &Route, hop: Option<NextHop>) -> DatagramSegment {
    let mut segment = DatagramSegment::default();
    let mut port_domain = u32::from(route.port) << vector::PORT_SHIFT | domain;
    let mut level_class_flow = 0;
    if let Some(global) = &route.global {
        segment.global_path_bits = vector::GLOBAL;
        segment.source_gid_index = global.source_index;
        segment.hop_limit = global.hop_limit;
        segment.gid = global.destination;
        level_class_flow = u32::from(global.traffic_class) << vector::CLASS_SHIFT
            | global.flow_label & vector::FLOW_LABEL_MASK;
    }
    if let Some(NextHop { mac, vlan }) = hop {
        level_class_flow |= u32::from(route.service_level) << vector::PRIORITY_SHIFT;
        segment.mac = mac;
        if let Some(id) = vlan {
            let priority = u16::from(route.service_level) << vector::VLAN_PRIORITY_SHIFT;
            segment.vlan = Be16::new(priority | id);
            port_domain |= vector::HAS_VLAN;
        }
        if Ipv6Addr::from(segment.gid).is_multicast() {
            segment.lid = Be16::new(MULTICAST_LID);
        }
    } else {
        level_class_flow |= u32::from(route.service_level) << vector::LEVEL_SHIFT;
        segment.lid = Be16::new(route.lid);
    }
    segment.port_domain = Be32::new(port_domain);
    segment.level_class_flow = Be32::new(level_class_flow);
    segment
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;
    use crate::driver::GlobalRoute;

    #[test]
    fn a_vlan_sets_its_flag_and_carries_the_priority() {
        let route = Route {
            port: 2,
            is_ethernet: true,
            lid: 9,
            service_level: 5,
            global: Some(GlobalRoute {
                destination: [0x20; 16],
                source: [0x21; 16],
                source_index: 3,
                source_is_roce_v2: true,
                interface: 4,
                flow_label: 0xabcde,
                hop_limit: 64,
                traffic_class: 0x68,
            }),
        };
        let (mac, vlan) = ([1, 2, 3, 4, 5, 6], Some(0x123));
        let segment = segment(0x77, &route, Some(NextHop { mac, vlan }));
        let bytes = segment.as_bytes();
        let start = [0x22, 0, 0, 0x77, 0, 0x80, 0, 0, 0, 3, 0, 64];
        assert_eq!(bytes[..12], start);
        assert_eq!(bytes[12..16], [0xa6, 0x8a, 0xbc, 0xde]);
        assert_eq!(bytes[40..], [0xa1, 0x23, 1, 2, 3, 4, 5, 6]);
    }
}
