//! The software NIC: a device that needs neither a card nor root.

use std::fmt;

use crate::device::Device;
use crate::error::{Error, Result};

/// The names of the software devices that together cover every kind of ring and doorbell.
pub fn variants() -> impl Iterator<Item = &'static str> {
    rdma_sim::variants().into_iter()
}

/// A private network of software devices, for tests.
pub struct Fabric(rdma_sim::Fabric);

/// A device on a [`Fabric`].
pub struct Node(rdma_sim::Node);

impl Fabric {
    /// An empty network. The seed decides everything random in it.
    pub fn new(seed: u64) -> Self {
        Self(rdma_sim::Fabric::new(seed))
    }

    /// Adds a device, named as for [`Device::open`].
    ///
    /// # Errors
    /// The name is not that of a software device.
    pub fn add(&self, name: &str) -> Result<Node> {
        self.0
            .add(name)
            .map(Node)
            .map_err(|error| Error::unavailable(name, error))
    }
}

impl Node {
    /// Opens the device.
    ///
    /// # Errors
    /// As for [`Device::open`].
    pub fn open(&self) -> Result<Device> {
        let (kernel, info) = self.0.open();
        Device::on(kernel, info)
    }
}

impl fmt::Debug for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fabric").finish_non_exhaustive()
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").finish_non_exhaustive()
    }
}
