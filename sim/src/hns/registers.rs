//! Doorbell registers.
//!
//! The chip takes every doorbell at one address, but memory keeps only the last store. So each
//! `mmap` of that page gives a page of its own, and a driver that maps it for each queue loses no
//! doorbell. For a driver that maps it once, as rdma-core does, see [`Registers::is_lossy`].

use std::collections::BTreeSet;

use rdma_providers::hns::layout::{doorbell, wqe};

use super::require;
use crate::frontend::{DevicePage, Errno, Register, page_size};

/// Queue pairs share this many direct-WQE pages, since each costs a file descriptor.
const DIRECT_PAGES: usize = 8;
/// A direct WQE does not name its queue pair, so this many of the page's are suggested.
const MAX_SUGGESTED: usize = 16;

/// A doorbell's two words.
pub(super) type Doorbell = [u32; 2];

#[derive(Default)]
pub(super) struct Registers {
    mapped: Vec<Register>,
    times_mapped: usize,
    direct: [Direct; DIRECT_PAGES],
}

#[derive(Default)]
struct Direct {
    page: Option<(DevicePage, Register)>,
    queue_pairs: BTreeSet<u32>,
}

/// The `mmap` offset of a queue pair's own page.
pub(super) fn direct_key(queue_pair: u32) -> u64 {
    u64::from(queue_pair) * doorbell::DIRECT_PAGE_BYTES as u64
}

impl Registers {
    /// Whether all queues ring through one mapping, so that doorbells can be overwritten unseen.
    /// The device then assumes what they could have said, which at worst gives a spurious event.
    pub fn is_lossy(&self) -> bool {
        self.times_mapped == 1
    }

    pub fn map(&mut self, offset: u64, length: usize) -> Result<DevicePage, Errno> {
        let length = length
            .checked_next_multiple_of(page_size())
            .ok_or(Errno::EINVAL)?;
        if offset == 0 {
            require(length == page_size())?;
            let page = DevicePage::new(length)?;
            self.mapped.push(page.register(doorbell::REGISTER));
            self.times_mapped += 1;
            return Ok(page);
        }
        let queue_pair = (offset / doorbell::DIRECT_PAGE_BYTES as u64) as u32;
        let direct = self.direct_of(queue_pair);
        require(offset == direct_key(queue_pair) && direct.queue_pairs.contains(&queue_pair))?;
        require(length == doorbell::DIRECT_PAGE_BYTES)?;
        if let Some((page, _)) = &direct.page {
            return Ok(page.clone());
        }
        let page = DevicePage::new(length)?;
        direct.page = Some((page.clone(), page.register(0)));
        Ok(page)
    }

    fn direct_of(&mut self, queue_pair: u32) -> &mut Direct {
        &mut self.direct[queue_pair as usize % DIRECT_PAGES]
    }

    pub fn offer_direct(&mut self, queue_pair: u32) {
        self.direct_of(queue_pair).queue_pairs.insert(queue_pair);
    }

    pub fn withdraw_direct(&mut self, queue_pair: u32) {
        self.direct_of(queue_pair).queue_pairs.remove(&queue_pair);
    }

    /// Wipes a reset queue pair's doorbells, so that the same one counts when it is rung again.
    pub fn forget(&mut self, queue_pair: u32) {
        let names = |command| doorbell::naming(command, queue_pair) as u32;
        for register in &mut self.mapped {
            register.clear_if(|bytes| {
                let [first, _]: Doorbell = zerocopy::transmute!(bytes);
                first == names(doorbell::SEND) || first == names(doorbell::RECEIVE)
            });
        }
    }

    /// Collects the doorbells that were rung since the last call, and the queue pairs that may
    /// have sent a direct WQE.
    pub fn scan(&mut self, mut rung: impl FnMut(Doorbell), suggested: &mut Vec<u32>) {
        self.mapped.retain_mut(|register| {
            let is_mapped = register.is_mapped();
            if let Some(bytes) = register.changed() {
                rung(zerocopy::transmute!(bytes));
            }
            is_mapped
        });
        for Direct { page, queue_pairs } in &mut self.direct {
            let Some(bytes) = page.as_mut().and_then(|(_, register)| register.changed()) else {
                continue;
            };
            let words: Doorbell = zerocopy::transmute!(bytes);
            match wqe::DIRECT.get(&words) {
                0 => suggested.push(doorbell::QUEUE.get(&words)),
                _ => suggested.extend(queue_pairs.iter().rev().take(MAX_SUGGESTED)),
            }
        }
    }
}
