//! The registration behind buffers.

use std::sync::Arc;

use rdma_sys::abi::Access;

use super::keys::Keys;
use super::storage::Storage;

/// Storage that devices may reach on behalf of local requests, and never of a peer's.
pub(super) struct Region {
    pub keys: Keys,
    pub storage: Arc<Storage>,
    /// What devices call its first byte.
    pub address: u64,
    /// Whether the user chose that address.
    pub is_chosen: bool,
    /// What a lease of part of it inherits.
    pub hints: Access,
}

impl Region {
    /// No bytes, on no device.
    pub fn empty() -> Self {
        Self {
            keys: Keys::default(),
            storage: Arc::new(Storage::empty()),
            address: 0,
            is_chosen: false,
            hints: Access::empty(),
        }
    }
}
