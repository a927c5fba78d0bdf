//! Room for the 40 bytes that a device writes before each datagram.
//!
//! They get a segment of their own, so that the user's memory holds the payload alone.

use std::sync::Arc;

use rdma_providers::work::Segment;

use crate::memory::Exposed;
use crate::memory::domain::ProtectionDomain;
use crate::types::error::Result;
use crate::types::rights::LocalOnly;
use crate::work::completion::PREFIX_BYTES;

pub(crate) struct Prefixes {
    memory: Exposed<LocalOnly>,
    first: Segment,
}

impl Prefixes {
    pub fn new(pd: &ProtectionDomain, count: usize) -> Result<Arc<Self>> {
        let buffer = pd.buffer(count * PREFIX_BYTES)?;
        let first = buffer.segment(PREFIX_BYTES as u32);
        Ok(Arc::new(Self {
            memory: buffer.expose(LocalOnly)?,
            first,
        }))
    }

    #[inline]
    pub fn segment(&self, index: usize) -> Segment {
        Segment {
            address: self.first.address + (index * PREFIX_BYTES) as u64,
            ..self.first
        }
    }

    /// `None` if there is no such slot.
    pub fn read(&self, index: usize) -> Option<[u8; PREFIX_BYTES]> {
        let mut prefix = [0; PREFIX_BYTES];
        self.memory
            .copy_out(index * PREFIX_BYTES, &mut prefix)
            .ok()?;
        Some(prefix)
    }
}
