//! Address vectors. The device reads a datagram's whole route from its WQE.

use std::any::Any;
use std::sync::Arc;

use rdma_sys::abi::mlx5::{self, cmds_supp_uhw};
use rdma_sys::endian::{Be16, Be32};
use zerocopy::IntoBytes;

use super::context::Context;
use super::layout::{Vector, vector};
use crate::Error;
use crate::driver::{Domain, Route};
use crate::work::AddressVector;

pub(super) fn create(
    context: &Context,
    domain: &Domain,
    route: &Route,
) -> Result<AddressVector, Error> {
    let mut vector = encode(route);
    let mut object: Option<Arc<dyn Any + Send + Sync>> = None;
    if route.is_ethernet && context.device.cmds_supp_uhw & cmds_supp_uhw::CREATE_AH != 0 {
        // The device never looks at the handle, but it keeps the source GID's index from reuse.
        let mut response = mlx5::CreateAhResp::default();
        let attributes = route.attributes();
        let handle =
            context
                .verbs
                .create_ah(&domain.object, &attributes, response.as_mut_bytes())?;
        handle.keep(domain.object.clone());
        vector.mac = response.dmac;
        object = Some(Arc::new(handle));
    } else if let Some(global) = route.global.filter(|_| route.is_ethernet) {
        // The device takes the VLAN from the source GID's entry.
        vector.mac = global.next_hop(&context.verbs)?.mac;
    }
    Ok(AddressVector {
        words: zerocopy::transmute!(vector),
        object,
    })
}

/// Everything but the MAC, the queue pair and the Q_Key.
fn encode(route: &Route) -> Vector {
    let mut encoded = Vector::default();
    if route.is_ethernet {
        encoded.rate_and_level = (route.service_level & 0x7) << 1;
    } else {
        encoded.rate_and_level = route.service_level & 0xf;
        encoded.lid = Be16::new(route.lid);
    }
    if let Some(global) = route.global {
        let flow_label = global.flow_label & vector::FLOW_LABEL_MASK;
        let source = u32::from(global.source_index) << vector::SOURCE_INDEX_SHIFT;
        let flag = if route.is_ethernet { 0 } else { vector::GLOBAL };
        encoded.route = Be32::new(flag | source | flow_label);
        encoded.traffic_class = global.traffic_class;
        encoded.hop_limit = global.hop_limit;
        encoded.gid = global.destination;
        if route.is_ethernet && global.source_is_roce_v2 {
            encoded.lid = Be16::new(global.udp_source_port());
        }
    }
    encoded
}
