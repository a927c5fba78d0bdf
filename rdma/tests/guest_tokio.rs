//! The async layer on a real kernel's device: every test that needs no injected fault.
#![allow(dead_code, reason = "the tests that inject faults use the rest")]

mod common;
#[path = "tokio/rig.rs"]
mod rig;
#[path = "tokio/world.rs"]
mod world;

#[path = "tokio/cancelling.rs"]
mod cancelling;
#[path = "tokio/ending.rs"]
mod ending;
#[path = "tokio/promises.rs"]
mod promises;
#[path = "tokio/requests.rs"]
mod requests;
#[path = "tokio/sharing.rs"]
mod sharing;
#[path = "tokio/streams.rs"]
mod streams;
