//! What the example programs share. It is not a stable API: depend on `typed-rdma` instead.
#![forbid(unsafe_code)]

pub mod device;
pub mod output;
pub mod parse;
pub mod pingpong;
pub mod tcp;
pub mod wait;
