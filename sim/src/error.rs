//! Why a software device could not be made.

/// Why a software device could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The name does not start with a known family.
    #[error("there is no software device {name:?}: the known ones are {known}")]
    #[non_exhaustive]
    UnknownFamily {
        /// The name asked for.
        name: String,
        /// The names that exist.
        known: String,
    },
    /// The family has no such option.
    #[error("the software device has no option {option:?}: its options are {known}")]
    #[non_exhaustive]
    UnknownOption {
        /// The option asked for.
        option: String,
        /// The options that exist.
        known: String,
    },
    /// An option has a value that it cannot take.
    #[error("software device option {option:?} cannot be {value:?}: give {expected}")]
    #[non_exhaustive]
    BadValue {
        /// The option.
        option: String,
        /// The value given.
        value: String,
        /// What it can be.
        expected: String,
    },
    /// The device cannot have its network address.
    #[error("the software device cannot use the address {address}: {reason}")]
    #[non_exhaustive]
    Address {
        /// The address.
        address: std::net::IpAddr,
        /// Why not, and what to do.
        reason: String,
    },
    /// The system refused the device a thread or a descriptor.
    #[error("cannot start the software device: {0}")]
    Start(std::io::Error),
}
