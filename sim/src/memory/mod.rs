//! The memory that the device shares with its user: pinned ranges and doorbell pages.

mod account;
mod bus;
mod page;

pub(crate) use account::Account;
pub use bus::Access;
pub(crate) use bus::{Bus, Pinned};
pub(crate) use page::{DevicePage, Register};
