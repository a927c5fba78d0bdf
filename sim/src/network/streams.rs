//! The TCP streams of a fabric's connections, which fall silent when their nodes do.
//!
//! The streams are the kernel's own. What an end writes goes through its [`Tap`], and is held back
//! while its node is killed or cut off from the other end's.

use super::{Medium, Network, World};
use crate::engine::Time;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;

/// One end of a stream, as its node's part of the fabric.
pub struct Tap {
    network: Arc<Network>,
    key: u64,
    socket: Arc<TcpStream>,
}

#[derive(Default)]
pub(crate) struct Streams {
    /// In the order in which they were tapped.
    ends: BTreeMap<u64, End>,
    /// By their own address and their peer's, until the other end is tapped.
    unpaired: BTreeMap<(SocketAddr, SocketAddr), u64>,
    tapped: u64,
    /// When keepalive next gives up on one.
    pub(super) next_due: Option<Time>,
}

struct End {
    node: usize,
    peer_node: Option<usize>,
    addresses: (SocketAddr, SocketAddr),
    /// Shared, so that even a close is held back.
    socket: Arc<TcpStream>,
    keepalive: Time,
    is_killed: bool,
    silence: Option<Silence>,
}

/// What an end has done since it fell silent.
#[derive(Default)]
struct Silence {
    gives_up_at: Time,
    written: Vec<u8>,
    has_hung_up: bool,
    is_dropped: bool,
}

impl Tap {
    pub(crate) fn new(
        network: &Arc<Network>,
        node: usize,
        socket: Arc<TcpStream>,
        addresses: (SocketAddr, SocketAddr),
        keepalive: Time,
    ) -> Self {
        let mut end = End {
            node,
            peer_node: None,
            addresses,
            socket: socket.clone(),
            keepalive,
            is_killed: false,
            silence: None,
        };
        let key = network.with(|world| {
            let streams = &mut world.streams;
            streams.tapped += 1;
            let key = streams.tapped;
            let other = streams.unpaired.remove(&(addresses.1, addresses.0));
            match other.and_then(|other| streams.ends.get_mut(&other)) {
                Some(other) => (other.peer_node, end.peer_node) = (Some(node), Some(other.node)),
                None => drop(streams.unpaired.insert(addresses, key)),
            }
            streams.ends.insert(key, end);
            if matches!(&world.medium, Medium::Switch(switch) if !switch.cuts.is_empty()) {
                world.review_streams();
            }
            key
        });
        let network = network.clone();
        Self {
            network,
            key,
            socket,
        }
    }

    /// Notes something for later if this end is silent, and says whether it is.
    fn hold(&self, note: impl FnOnce(&mut Silence)) -> bool {
        !self.network.is_inherited()
            && self.network.with(|world| {
                let end = world.streams.ends.get_mut(&self.key);
                end.and_then(|end| end.silence.as_mut()).map(note).is_some()
            })
    }

    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        match self.hold(|silence| silence.written.extend(bytes)) {
            true => Ok(()),
            false => (&*self.socket).write_all(bytes),
        }
    }

    /// Shuts down the writing half.
    pub fn hang_up(&self) -> io::Result<()> {
        match self.hold(|silence| silence.has_hung_up = true) {
            true => Ok(()),
            false => self.socket.shutdown(Shutdown::Write),
        }
    }
}

impl std::fmt::Debug for Tap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Tap").field(&self.key).finish()
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        if !self.network.is_inherited() && !self.hold(|silence| silence.is_dropped = true) {
            self.network.with(|world| world.streams.remove(self.key));
        }
    }
}

impl Streams {
    fn remove(&mut self, key: u64) {
        if let Some(end) = self.ends.remove(&key) {
            self.unpaired.remove(&end.addresses);
        }
    }
}

impl World {
    /// A node's streams end for whoever reads them there, and say nothing to their peers.
    pub fn kill_streams(&mut self, node: usize) {
        for end in self
            .streams
            .ends
            .values_mut()
            .filter(|end| end.node == node)
        {
            end.is_killed = true;
            let _ = end.socket.shutdown(Shutdown::Read);
        }
        self.review_streams();
    }

    /// Starts, ends and times out silences. A socket's errors mean that its peer has gone.
    pub fn review_streams(&mut self) {
        let Medium::Switch(switch) = &self.medium else {
            return;
        };
        let (mut over, mut next_due) = (Vec::new(), None::<Time>);
        for (&key, end) in &mut self.streams.ends {
            let is_cut = |peer| switch.cuts.contains(&(end.node, peer));
            if end.is_killed || end.peer_node.is_some_and(is_cut) {
                let Silence { gives_up_at, .. } = *end.silence.get_or_insert_with(|| Silence {
                    gives_up_at: self.now + end.keepalive,
                    ..Silence::default()
                });
                if gives_up_at <= self.now {
                    let _ = end.socket.shutdown(Shutdown::Both);
                    over.push(key);
                } else {
                    next_due = Some(next_due.map_or(gives_up_at, |due| due.min(gives_up_at)));
                }
            } else if let Some(silence) = end.silence.take() {
                let _ = (&*end.socket).write_all(&silence.written);
                if silence.has_hung_up {
                    let _ = end.socket.shutdown(Shutdown::Write);
                }
                over.extend(silence.is_dropped.then_some(key));
            }
        }
        self.streams.next_due = next_due;
        over.into_iter().for_each(|key| self.streams.remove(key));
    }
}
