//! Addresses of ports, and the choice of a local one.

mod choice;
mod gid;
mod local;

pub use gid::{Gid, GidEntry, GidType, PortAddress};
pub use local::LocalAddress;
pub(crate) use local::Origin;
