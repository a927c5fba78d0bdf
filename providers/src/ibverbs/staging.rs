//! Registered memory of the provider's own, for payloads that a device cannot take where they are.

use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use rdma_sys::abi::Access;
use rdma_sys::{Errno, Object, Pages};

use super::{lock, memory};
use crate::work::Segment;

/// How much of its READs' sinks a queue pair keeps pinned for reuse.
const SPARE_BYTES: usize = 256 << 10;

pub(super) struct Staging {
    _region: Object,
    pages: Arc<Pages>,
    pub key: u32,
}

impl Staging {
    pub fn new(domain: &Arc<Object>, bytes: usize, access: Access) -> Result<Self, Errno> {
        let pages = Arc::new(Pages::new(bytes.max(1))?);
        let (start, length) = (pages.address(), pages.len() as u64);
        // SAFETY: the region keeps the pages, and nothing makes a reference to them.
        let (region, keys) = unsafe { memory::register(domain, start, length, start, access) }?;
        region.keep(pages.clone());
        region.keep(domain.clone());
        Ok(Self {
            _region: region,
            pages,
            key: keys.lkey,
        })
    }

    pub fn as_ptr(&self) -> NonNull<u8> {
        self.pages.as_ptr()
    }
}

/// Hands out sinks for one queue pair's READs.
pub(super) struct Sinks {
    domain: Arc<Object>,
    spare: Arc<Mutex<Vec<Staging>>>,
}

/// Where a READ lands on iWARP.
///
/// There the response is a WRITE, so its target must be open to peers. Opening the user's buffer
/// would let a peer write under a Rust reference, so the bytes are copied out of this one.
pub(super) struct Sink {
    staging: Option<Staging>,
    home: Arc<Mutex<Vec<Staging>>>,
    pub length: u32,
}

impl Sinks {
    pub fn new(domain: Arc<Object>) -> Self {
        Self {
            domain,
            spare: Arc::default(),
        }
    }

    pub fn take(&self, length: u32) -> Result<Sink, Errno> {
        let reused = {
            let mut spare = lock(&self.spare);
            let fitting = (0..spare.len()).filter(|&at| spare[at].pages.len() >= length as usize);
            let smallest = fitting.min_by_key(|&at| spare[at].pages.len());
            smallest.map(|at| spare.swap_remove(at))
        };
        let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
        let staging =
            reused.map_or_else(|| Staging::new(&self.domain, length as usize, access), Ok);
        Ok(Sink {
            staging: Some(staging?),
            home: self.spare.clone(),
            length,
        })
    }
}

impl Sink {
    pub fn staging(&self) -> &Staging {
        self.staging.as_ref().expect("only a drop takes it")
    }

    /// Its length may be 0: siw takes a READ's segment from its ring even if the request has none.
    pub fn segment(&self) -> Segment {
        Segment {
            address: self.staging().pages.address(),
            length: self.length,
            key: self.staging().key,
        }
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        let mut spare = lock(&self.home);
        let kept: usize = spare.iter().map(|staging| staging.pages.len()).sum();
        spare.extend((self.staging).take_if(|staging| kept + staging.pages.len() <= SPARE_BYTES));
    }
}
