//! The vocabulary that every other module shares: states, transports, rights, MTUs and errors.

pub(crate) mod encoding;
pub(crate) mod error;
pub mod mtu;
pub mod rights;
pub(crate) mod settings;
pub mod state;
pub mod transport;
pub(crate) mod util;
