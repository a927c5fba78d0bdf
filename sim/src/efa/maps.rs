//! What `mmap` offers. The kernel allocates every ring, and hands out a key for each.

use std::collections::BTreeMap;

use crate::frontend::{DevicePage, Errno, page_size};

/// The object whose destruction withdraws a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    Cq(u32),
    Qp(u32),
}

#[derive(Default)]
pub(super) struct Maps {
    entries: BTreeMap<u64, (Owner, DevicePage)>,
    next: u64,
}

impl Maps {
    pub fn offer(&mut self, owner: Owner, memory: &DevicePage) -> u64 {
        let key = self.next;
        self.next += memory.len() as u64;
        self.entries.insert(key, (owner, memory.clone()));
        key
    }

    pub fn withdraw(&mut self, owner: Owner) {
        self.entries.retain(|_, (other, _)| *other != owner);
    }

    /// An entry is mapped whole or not at all.
    pub fn find(&self, key: u64, length: usize) -> Result<DevicePage, Errno> {
        match self.entries.get(&key) {
            Some((_, memory)) if memory.len() == length.next_multiple_of(page_size()) => {
                Ok(memory.clone())
            }
            _ => Err(Errno::EINVAL),
        }
    }
}

/// Zeroed memory of whole pages.
pub(super) fn allocate(bytes: usize) -> Result<DevicePage, Errno> {
    DevicePage::new(bytes.next_multiple_of(page_size()))
}
