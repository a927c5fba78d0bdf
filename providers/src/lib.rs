//! Ring drivers for mlx4, mlx5, hns, EFA and rxe, and one that goes through libibverbs.
//!
//! This package is internal to `typed-rdma` and keeps no stable API; depend on that instead.
//!
//! A provider knows one family's byte layouts and doorbells, and nothing about who owns a
//! buffer. It creates queues through [`Driver`], a trait object, and runs them through the ring
//! traits, which the enums of [`dispatch`] call with no indirection.

pub mod completion;
pub mod connectx;

pub mod dispatch;
pub mod driver;
pub mod ids;
pub mod memory;

pub mod work;

mod commands;
mod uverbs;

pub mod mlx5;

pub mod mlx4;

pub mod hns;

pub mod efa;

pub mod rxe;

#[cfg(feature = "libibverbs")]
pub mod ibverbs;

pub use driver::{Driver, Error};
pub use uverbs::Uverbs;
