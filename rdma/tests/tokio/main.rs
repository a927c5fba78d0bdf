//! The async layer.

#[path = "../common/mod.rs"]
mod common;
mod rig;
mod world;

mod cancelling;
mod connecting;
mod ending;
mod faults;
mod promises;
mod requests;
mod sharing;
mod streams;
