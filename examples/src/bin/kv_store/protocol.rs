//! What clients and the server say to each other. A client has one request unanswered at a time.

use anyhow::{Context, Result};
use rdma::RemoteSlice;
use rdma::rights::{ReadOnly, WriteOnly};
use serde::{Deserialize, Serialize};

/// What each end gives `establish`, so that other programs are turned away.
pub const GREETING: &[u8] = b"kv_store 1";

pub const MAX_KEY: usize = 64;
/// Values up to this size travel in the message.
pub const MAX_SMALL_VALUE: usize = 256;
pub const MAX_VALUE: usize = 64 << 10;
pub const MAX_MESSAGE: usize = 512;

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub key: String,
    pub action: Action,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Action {
    Put(Vec<u8>),
    /// The server READs the value from this lease.
    PutFrom(RemoteSlice<ReadOnly>),
    /// The server WRITEs a large value to the lease, or asks for one that is large enough.
    Get(Option<RemoteSlice<WriteOnly>>),
    Remove,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Missing,
    Value(Vec<u8>),
    /// This many bytes are now in the lease.
    Written(usize),
    /// Ask again, with a lease of this many bytes.
    NeedsLease(usize),
    Refused(String),
}

pub fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
    Ok(postcard::to_stdvec(message)?)
}

pub fn decode<'m, T: Deserialize<'m>>(message: &'m [u8]) -> Result<T> {
    postcard::from_bytes(message).context("the peer's message is garbled")
}

pub fn check_sizes(key: &str, value_length: usize) -> Result<(), String> {
    match (key.len(), value_length) {
        (..=MAX_KEY, ..=MAX_VALUE) => Ok(()),
        (..=MAX_KEY, length) => Err(format!(
            "a value of {length} bytes is above the limit of {MAX_VALUE}"
        )),
        (length, _) => Err(format!(
            "a key of {length} bytes is above the limit of {MAX_KEY}"
        )),
    }
}
