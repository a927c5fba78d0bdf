//! A software RDMA NIC, internal to typed-rdma.
#![allow(dead_code, unused_imports)]

mod error;
mod families;
mod frontend;
mod memory;

pub use error::Error;
