//! Room for the 40 bytes that a device writes before each datagram.
//!
//! They get a segment of their own, so that the user's memory holds the payload alone.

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
    pub fn new(pd: &ProtectionDomain, count: usize) -> Result<Box<Self>> {
        let buffer = pd.buffer(count * PREFIX_BYTES)?;
        let first = buffer.segment(PREFIX_BYTES as u32);
        Ok(Box::new(Self {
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

    pub fn read(&self, index: usize) -> [u8; PREFIX_BYTES] {
        let mut prefix = [0; PREFIX_BYTES];
        let read = self.memory.copy_out(index * PREFIX_BYTES, &mut prefix);
        debug_assert!(read.is_ok(), "every slot has a prefix");
        prefix
    }
}
