//! Addresses of ports, the choice of a local one, and routes to others.

mod choice;
mod gid;
mod local;
mod pairing;
mod route;

pub(super) use choice::list;
pub use gid::{Gid, GidEntry, GidType, PortAddress};
pub(crate) use gid::{RemotePort, RoceVersions};
pub use local::LocalAddress;
pub(crate) use local::Origin;
pub(crate) use pairing::{Candidate, MAX_CANDIDATES};
