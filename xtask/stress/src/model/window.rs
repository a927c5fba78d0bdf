//! Memory that is lent to peers, split into cells so that each request's bytes can be checked.

use std::sync::{Arc, Mutex};

use rdma::rights::{ReadOnly, ReadWriteAtomic};
use rdma::{DeviceMemory, Exposed, ReadOnlyMemory, RemoteSlice, SharedBuffer};

use super::{Allocation, Flag};
use crate::watch::Grant;

const CELLS: usize = 4;

pub enum Lease {
    Exposed(Exposed<ReadWriteAtomic>),
    Shared(SharedBuffer),
    /// The keys of these two last for as long as a queue has them attached.
    Foreign(DeviceMemory<ReadWriteAtomic>, Arc<Allocation>),
    ReadOnly(ReadOnlyMemory<ReadOnly>),
}

pub struct Window {
    /// `None` once it is revoked or dropped. Requests may go on naming it.
    pub lease: Mutex<Option<Lease>>,
    /// Unset if the library's keeper ends it.
    pub grant: Option<Grant>,
    /// Raised once its keys are known to be withdrawn.
    pub ended: Flag,
    pub start: usize,
    /// It claims every right, whatever was granted.
    pub remote: RemoteSlice<ReadWriteAtomic>,
    cells: Mutex<[Cell; CELLS]>,
}

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Free,
    Claimed,
    /// A packet may still arrive for it, so its bytes are anyone's guess.
    Spoilt,
}

/// Part of a cell, which one request names.
pub struct Claim {
    pub window: Arc<Window>,
    pub offset: usize,
    pub length: usize,
    /// Its lease had ended before it was claimed.
    is_stale: bool,
    /// Unset if the cell is spoilt.
    cell: Option<usize>,
}

impl Window {
    pub fn new(
        lease: Lease,
        grant: Option<Grant>,
        ended: Flag,
        start: usize,
        remote: RemoteSlice<ReadWriteAtomic>,
    ) -> Arc<Self> {
        Arc::new(Self {
            lease: Mutex::new(Some(lease)),
            grant,
            ended,
            start,
            remote,
            cells: Mutex::new([Cell::Free; CELLS]),
        })
    }

    /// Up to `length` bytes of a free cell, or if `spoilt_will_do` of a spoilt one.
    pub fn claim(self: &Arc<Self>, length: usize, spoilt_will_do: bool) -> Option<Claim> {
        let mut cells = self.cells.lock().unwrap();
        let find = |wanted| cells.iter().position(|cell| *cell == wanted);
        let free = find(Cell::Free);
        let index = free.or(find(Cell::Spoilt).filter(|_| spoilt_will_do))?;
        if free.is_some() {
            cells[index] = Cell::Claimed;
        }
        let size = self.remote.len() / CELLS / 8 * 8;
        let length = length.min(size);
        let skipped = fastrand::usize(..=size - length);
        Some(Claim {
            window: self.clone(),
            offset: index * size
                + if length == 8 {
                    skipped / 8 * 8
                } else {
                    skipped
                },
            length,
            is_stale: self.ended.is_raised(),
            cell: free,
        })
    }
}

impl Claim {
    /// Its bytes, unless they can no longer be known.
    pub fn read(&self) -> Option<Vec<u8>> {
        self.cell?;
        let mut bytes = vec![0; self.length];
        match self.window.lease.lock().unwrap().as_ref()? {
            Lease::Exposed(memory) => memory.copy_out(self.offset, &mut bytes).unwrap(),
            Lease::Shared(memory) => bytes.copy_from_slice(&memory[self.offset..][..self.length]),
            Lease::ReadOnly(memory) => bytes.copy_from_slice(&memory[self.offset..][..self.length]),
            Lease::Foreign(_, memory) => memory.read(self.offset, &mut bytes),
        }
        Some(bytes)
    }

    /// False if the memory is read-only or out of reach.
    pub fn write(&self, bytes: &[u8]) -> bool {
        match &*self.window.lease.lock().unwrap() {
            Some(Lease::Exposed(memory)) => memory.copy_in(self.offset, bytes).is_ok(),
            Some(Lease::Foreign(_, memory)) => {
                memory.write(self.offset, bytes);
                true
            }
            _ => false,
        }
    }

    /// For a request that succeeded. One of no bytes has no key checked.
    pub fn assert_was_live(&self, token: u64) {
        assert!(
            !self.is_stale || self.length == 0,
            "request {token} used a lease that had ended"
        );
    }

    pub fn remote(&self) -> RemoteSlice<ReadWriteAtomic> {
        self.window.remote.slice(self.offset, self.length).unwrap()
    }

    pub fn spoil(mut self) {
        if let Some(cell) = self.cell.take() {
            self.window.cells.lock().unwrap()[cell] = Cell::Spoilt;
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(cell) = self.cell {
            self.window.cells.lock().unwrap()[cell] = Cell::Free;
        }
    }
}
