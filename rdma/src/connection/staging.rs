//! Registered buffers that slices are copied to when they are too long to send inline.
//!
//! A buffer is taken only for a request that can be posted at once. The peer's reader then has no
//! say in when it comes back, so connections can share them.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::allowance::{Allowance, Share};
use crate::types::error::Result;
use crate::{Buffer, ProtectionDomain};

/// A registration pins whole pages.
const SMALLEST: usize = 4096;

pub(super) struct Staging {
    /// By protection domain and capacity.
    free: FxHashMap<(u64, usize), Vec<Buffer>>,
    /// For byte streams: the capacity of every buffer. One is then always kept.
    fixed_capacity: Option<usize>,
    in_use: usize,
    activity: Activity,
    has_returned: bool,
    share: Share,
    /// How many bytes it holds that the share does not cover.
    excess: usize,
}

#[derive(PartialEq, Eq)]
enum Activity {
    Used,
    Unused,
    Trimmed,
}

impl Staging {
    pub fn new(allowance: &Arc<Allowance>) -> Self {
        Self {
            free: FxHashMap::default(),
            fixed_capacity: None,
            in_use: 0,
            activity: Activity::Trimmed,
            has_returned: false,
            share: Share::of(allowance),
            excess: 0,
        }
    }

    /// Registers one buffer now, so that sending never fails for want of memory.
    pub fn reserve(&mut self, domain: &ProtectionDomain, capacity: usize) -> Result<()> {
        self.fixed_capacity = Some(capacity);
        let buffers = vec![domain.buffer(capacity)?];
        self.free.insert((domain.id(), capacity), buffers);
        Ok(())
    }

    /// An empty buffer for `length` bytes. `None` means that one must come back first. A
    /// connection's first is not held to the allowance, which a silent peer may have used up.
    pub fn take(
        &mut self,
        domain: &ProtectionDomain,
        length: usize,
        is_first: bool,
    ) -> Result<Option<Buffer>> {
        let rounded = || length.next_power_of_two().max(SMALLEST);
        let capacity = self.fixed_capacity.unwrap_or_else(rounded);
        let free = self.free.get_mut(&(domain.id(), capacity));
        let taken = match free.and_then(Vec::pop) {
            Some(buffer) => Some(buffer),
            None => self.register(domain, capacity, is_first)?,
        };
        Ok(taken.map(|mut buffer| {
            buffer.clear();
            self.in_use += 1;
            self.activity = Activity::Used;
            buffer
        }))
    }

    fn register(
        &mut self,
        domain: &ProtectionDomain,
        capacity: usize,
        is_first: bool,
    ) -> Result<Option<Buffer>> {
        if self.share.grow(capacity) {
            match domain.buffer(capacity) {
                Ok(buffer) => return Ok(Some(buffer)),
                Err(_) => self.share.back_off(capacity),
            }
        }
        if !is_first {
            return Ok(None);
        }
        // Buffers of other sizes may be what is in the way.
        self.release();
        match domain.buffer(capacity) {
            Ok(buffer) => {
                self.excess += capacity;
                Ok(Some(buffer))
            }
            Err(error) if self.in_use == 0 => Err(error),
            Err(_) => Ok(None),
        }
    }

    /// With `None`, the device has kept it.
    pub fn give_back(&mut self, domain: &ProtectionDomain, buffer: Option<Buffer>) {
        self.in_use -= 1;
        self.has_returned = true;
        match buffer {
            Some(buffer) if self.excess > 0 || self.share.is_too_large() => self.forget(&buffer),
            Some(buffer) => {
                let class = (domain.id(), buffer.capacity());
                self.free.entry(class).or_default().push(buffer);
            }
            None => {}
        }
    }

    fn forget(&mut self, buffer: &Buffer) {
        let over = buffer.capacity().min(self.excess);
        self.excess -= over;
        self.share.shrink(buffer.capacity() - over);
    }

    /// Whether a buffer has come back since the last call.
    pub fn take_has_returned(&mut self) -> bool {
        std::mem::take(&mut self.has_returned)
    }

    /// Whether [`trim`](Self::trim) has yet to free the buffers.
    pub fn needs_trimming(&self) -> bool {
        self.activity != Activity::Trimmed
    }

    /// Frees the buffers, unless one has been used since the last call.
    pub fn trim(&mut self) {
        if self.activity == Activity::Used || self.in_use > 0 {
            self.activity = Activity::Unused;
        } else {
            self.activity = Activity::Trimmed;
            self.release();
            self.share.rest();
        }
    }

    /// Frees those that are not in use.
    fn release(&mut self) {
        let kept = usize::from(self.fixed_capacity.is_some());
        for (class, mut buffers) in std::mem::take(&mut self.free) {
            for buffer in buffers.drain(kept.min(buffers.len())..) {
                self.forget(&buffer);
            }
            self.free
                .extend((!buffers.is_empty()).then_some((class, buffers)));
        }
    }
}
