//! Address handles: the parts of a UD WQE that depend only on the route, encoded once.

use std::sync::Arc;

use rdma_sys::abi::hns;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::context::Context;
use super::layout::{DSCP_SHIFT, MAX_SERVICE_LEVEL, ud, wqe};
use crate::Error;
use crate::driver::{Domain, Route};
use crate::work::AddressVector;

/// The words of an [`AddressVector`].
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
pub(super) struct Path {
    /// The second half of the WQE.
    pub route: [u64; 4],
    /// The word that holds the UDP source port.
    pub port_word: u32,
    pub service_level: u32,
    unused: u64,
}

impl Path {
    #[inline(always)]
    pub fn of(vector: &AddressVector) -> &Self {
        zerocopy::transmute_ref!(&vector.words)
    }
}

/// openEuler's driver has the same ABI version, and puts the priority and its mode before the MAC.
/// Where the bytes could be either, the neighbour table says which part is the MAC.
fn in_upstream_order(
    response: hns::CreateAhResp,
    known_mac: impl FnOnce() -> Option<[u8; 6]>,
) -> hns::CreateAhResp {
    let [priority, tc_mode, dmac @ ..]: [u8; 8] = zerocopy::transmute!(response);
    let could_be_first = priority <= MAX_SERVICE_LEVEL && tc_mode <= hns::TC_MODE_DSCP;
    let could_be_last =
        response.priority <= MAX_SERVICE_LEVEL && response.tc_mode <= hns::TC_MODE_DSCP;
    if could_be_first && (!could_be_last || dmac == [0; 6] || known_mac() == Some(dmac)) {
        return hns::CreateAhResp {
            dmac,
            priority,
            tc_mode,
        };
    }
    response
}

pub(super) fn create(
    context: &Context,
    domain: &Domain,
    route: &Route,
) -> Result<AddressVector, Error> {
    context.require_datagrams()?;
    let Some(global) = route.global else {
        return Err(Error::Unsupported(
            "hns devices speak only RoCE, so an address needs a GID".to_owned(),
        ));
    };
    if route.service_level > MAX_SERVICE_LEVEL {
        let (asked, limit) = (route.service_level.into(), MAX_SERVICE_LEVEL.into());
        return Err(Error::Limit {
            what: "service level",
            asked,
            limit,
        });
    }
    let mut response = hns::CreateAhResp::default();
    let object =
        (context.verbs).create_ah(&domain.object, &route.attributes(), response.as_mut_bytes())?;
    object.keep(domain.object.clone());
    let response = in_upstream_order(response, || {
        global.next_hop(&context.verbs).ok().map(|hop| hop.mac)
    });
    let mac = match response.dmac {
        // Linux 6.1 resolves it, and keeps it to itself. The VLAN comes with the source GID.
        [0, 0, 0, 0, 0, 0] => global.next_hop(&context.verbs)?.mac,
        mac => mac,
    };
    let service_level = u32::from(match response.tc_mode {
        hns::TC_MODE_DSCP => response.priority,
        _ => route.service_level,
    });
    let class_shift = if global.source_is_roce_v2 {
        DSCP_SHIFT
    } else {
        0
    };

    let mut words = [0; wqe::BYTES / size_of::<u32>()];
    ud::HOP_LIMIT.set(&mut words, global.hop_limit.into());
    ud::TRAFFIC_CLASS.set(&mut words, u32::from(global.traffic_class) >> class_shift);
    ud::FLOW_LABEL.set(&mut words, global.flow_label);
    ud::SERVICE_LEVEL.set(&mut words, service_level);
    ud::SOURCE_GID_INDEX.set(&mut words, global.source_index.into());
    let bytes = words.as_mut_bytes();
    bytes[ud::MAC_OFFSET..][..mac.len()].copy_from_slice(&mac);
    bytes[ud::GID_OFFSET..].copy_from_slice(&global.destination);
    let mut path = Path {
        route: [0; 4],
        port_word: ud::UDP_SOURCE_PORT.with(global.udp_source_port().into()),
        service_level,
        unused: 0,
    };
    path.route
        .as_mut_bytes()
        .copy_from_slice(&bytes[ud::ROUTE_OFFSET..]);
    // The device never looks the object up, but it stops the kernel from reusing the GID's index.
    Ok(AddressVector {
        words: zerocopy::transmute!(path),
        object: Some(Arc::new(object)),
    })
}
