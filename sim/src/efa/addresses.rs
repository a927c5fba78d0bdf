//! Address handles. A WQE names its destination by one, and a CQE its sender.

use rustc_hash::FxHashMap;

use crate::frontend::NumberMap;

/// A protection domain, and a GID.
pub(super) type Peer = (u32, [u8; 16]);

/// Handles for the same peer share the device's number.
#[derive(Default)]
pub(super) struct Addresses {
    /// By the device's number, with how many handles share it.
    peers: Vec<Option<(Peer, u32)>>,
    numbers: FxHashMap<Peer, u16>,
    /// The device's number for each of the kernel's handles.
    handles: NumberMap<u16>,
}

impl Addresses {
    /// Returns the device's number. The lowest free one is used, so a freed one soon returns.
    pub fn add(&mut self, handle: u32, peer: Peer) -> u16 {
        let number = *self.numbers.entry(peer).or_insert_with(|| {
            let free = self.peers.iter().position(Option::is_none);
            free.unwrap_or_else(|| {
                self.peers.push(None);
                self.peers.len() - 1
            }) as u16
        });
        self.peers[usize::from(number)].get_or_insert((peer, 0)).1 += 1;
        self.handles.insert(handle, number);
        number
    }

    pub fn remove(&mut self, handle: u32) {
        let Some(number) = self.handles.remove(&handle) else {
            return;
        };
        let unused = self.peers[usize::from(number)].take_if(|(_, handles)| {
            *handles -= 1;
            *handles == 0
        });
        if let Some((peer, _)) = unused {
            self.numbers.remove(&peer);
        }
    }

    pub fn number_of(&self, peer: Peer) -> Option<u16> {
        self.numbers.get(&peer).copied()
    }

    pub fn gid_of(&self, pd: u32, number: u16) -> Option<[u8; 16]> {
        let ((owner, gid), _) = (*self.peers.get(usize::from(number))?)?;
        (owner == pd).then_some(gid)
    }
}
