//! Addresses of ports, the choice of a local one, and routes to others.

mod choice;
mod destination;
mod gid;
mod local;

pub use destination::{AddressHandle, Destination};
pub use gid::{Gid, GidEntry, GidType, PortAddress};
pub use local::LocalAddress;
pub(crate) use local::Origin;
