//! Terms at the end of rdma_cm's private data, where a peer that knows nothing of them does not look.
//! It is public for fuzzers only, and not part of the API.
//!
//! The trailer is the data's last 24 bytes: three bytes of magic, a version, then the terms. Data
//! that ends any other way is all the user's, so another version falls back to having no terms.

pub use crate::connect::{Introduction, Terms};
use crate::types::error::Result;

const HEAD: [u8; 4] = [0xd7, b'r', 0x9a, 1];

/// How much of the private data a trailer takes.
pub const BYTES: usize = HEAD.len() + Terms::BYTES;

/// The private data for a message that carries `room` bytes. Fails if the user's do not fit.
pub fn encode(own: &Introduction, room: usize) -> Result<Vec<u8>> {
    let limit = room - own.terms.map_or(0, |_| BYTES);
    let mut bytes = crate::connect::within(limit, &own.data)?.to_vec();
    if let Some(Terms(terms)) = own.terms {
        bytes.resize(limit, 0);
        bytes.extend(HEAD.iter().chain(&terms));
    }
    Ok(bytes)
}

/// Takes the terms out, and leaves zeros in their place.
pub fn decode(mut data: Vec<u8>) -> Introduction {
    let trailer = data.last_chunk_mut::<BYTES>();
    let terms = trailer.and_then(|trailer| {
        let terms = trailer.strip_prefix(&HEAD)?.try_into().ok()?;
        trailer.fill(0);
        Some(Terms(terms))
    });
    Introduction { data, terms }
}
