//! Work requests and their completions.

pub(crate) mod completion;
pub(crate) mod destination;
pub(crate) mod request;
