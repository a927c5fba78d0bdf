//! The vocabulary that every other module shares: states, transports, rights, MTUs and errors.

pub(crate) mod cause;
pub(crate) mod encoding;
pub(crate) mod error;
pub(crate) mod ids;
pub(crate) mod last_failure;
pub mod mtu;
pub mod rights;
pub(crate) mod settings;
pub(crate) mod stage;
pub mod state;
pub(crate) mod trace;
pub mod transport;
pub(crate) mod util;
