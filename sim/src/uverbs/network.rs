//! A software port's subnets. Its network has no routers, and no other namespace.

use super::DeviceFile;
use crate::wire::ip_of;
use rdma_sys::Errno;
use rdma_sys::abi::GidEntry;
use rdma_sys::network::{Assignment, Distance, Network};
use std::net::IpAddr;

impl Network for DeviceFile {
    fn assignments(&self, gids: &[GidEntry]) -> Result<Vec<Option<Assignment>>, Errno> {
        self.with_device(|nic| {
            let assignment = |entry: &GidEntry| Assignment {
                prefix: nic.port.gid_prefix(ip_of(entry.gid)),
                link_mtu: u32::MAX,
                answers: true,
            };
            Ok(gids.iter().map(assignment).map(Some).collect())
        })
    }

    fn distance(&self, from: IpAddr, _: u32, to: IpAddr) -> Result<Distance, Errno> {
        self.with_device(|nic| match nic.port.has_route(from, to) {
            true => Ok(Distance::OnLink),
            false => Ok(Distance::NoRoute),
        })
    }

    fn preferred_source(&self, _: IpAddr) -> Result<Option<IpAddr>, Errno> {
        Ok(None)
    }
}
