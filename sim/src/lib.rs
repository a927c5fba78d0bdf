//! A software RDMA NIC, internal to typed-rdma.
#![allow(dead_code, unused_imports, missing_docs)]

mod error;
mod families;
mod frontend;
mod hns;
mod memory;
mod mlx4;
mod mlx5;

pub use error::Error;
pub use memory::Access;
use rdma_sys::{DeviceInfo, Kernel};
use std::sync::Arc;

pub fn is_name(name: &str) -> bool {
    (name.split_once(':')).is_some_and(|(prefix, _)| prefix.trim().eq_ignore_ascii_case("sim"))
}

pub fn variants() -> Vec<&'static str> {
    let families = families::FAMILIES.iter();
    families
        .flat_map(|family| family.variants)
        .copied()
        .collect()
}

pub fn open(name: &str) -> Result<(Arc<dyn Kernel>, DeviceInfo), Error> {
    Fabric::new(0).add(name).map(|node| node.open())
}

pub struct Fabric(());

impl Fabric {
    pub fn new(_seed: u64) -> Self {
        Self(())
    }

    pub fn add(&self, name: &str) -> Result<Node, Error> {
        let (name, known) = (name.to_owned(), String::new());
        Err(Error::UnknownFamily { name, known })
    }

    pub fn pause(&self) {}

    pub fn resume(&self) {}

    pub fn run_until_idle(&self) {}
}

#[derive(Clone)]
pub struct Node(std::convert::Infallible);

impl Node {
    pub fn open(&self) -> (Arc<dyn Kernel>, DeviceInfo) {
        match self.0 {}
    }

    pub fn observe(&self, _observer: impl Fn(Access) + Send + Sync + 'static) {}
}
