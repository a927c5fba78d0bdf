//! The async layer.

#[path = "../common/mod.rs"]
mod common;
mod rig;

mod cancelling;
mod connecting;
mod ending;
mod faults;
mod requests;
mod sharing;
