//! The memory that the device shares with its user: pinned ranges and doorbell pages.

mod bus;
mod page;

pub use bus::Access;
pub(crate) use bus::{Bus, Pinned};
pub(crate) use page::{DevicePage, Register};
