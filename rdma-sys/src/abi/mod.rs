//! The structs and constants of the kernel's RDMA interface, with the kernel's field names.
//!
//! Every struct is plain data without padding, so `zerocopy` casts it from and to bytes. The
//! `response` address of a write command stays zero: over ioctl the response is an attribute.

#[macro_use]
mod macros;

mod address;
mod completion;
mod device;
mod ioctl;
mod memory;
mod queue_pair;
mod shared_queue;
mod values;

pub mod cm;
pub mod efa;
pub mod hns;
#[cfg(feature = "libibverbs")]
pub mod ibverbs;
pub mod mlx4;
pub mod mlx5;
pub mod rxe;

pub use self::{
    address::*, completion::*, device::*, ioctl::*, memory::*, queue_pair::*, shared_queue::*,
    values::*,
};
