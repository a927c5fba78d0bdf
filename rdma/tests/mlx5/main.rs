//! What is particular to mlx5's rings and doorbells, through the safe API on the software NIC.
#![forbid(unsafe_code)]

#[path = "../common/mod.rs"]
mod common;
mod doorbells;
mod rig;
mod rings;
mod scatter;
