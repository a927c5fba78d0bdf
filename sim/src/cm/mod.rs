//! A fabric's connection manager: what Linux's `ucma.c`, `cma.c` and `cm.c` do for reliable
//! connections between IP addresses. Each node is a machine of its own, with its own ports.

mod addresses;
mod channel;
mod commands;
mod messages;

use crate::engine::{Nic, Time};
use crate::network::Switch;
use messages::{Connection, Message};
use rdma_sys::abi::cm::{ConnParam, EventResp};
use rdma_sys::cm::event_code;
use rdma_sys::{Errno, EventFd};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use zerocopy::{FromZeros, IntoBytes};

pub(crate) use channel::open;

/// The state of every node's manager.
#[derive(Default)]
pub(crate) struct Managers {
    /// By descriptor.
    files: FxHashMap<u32, File>,
    /// By a number that is never reused.
    ids: BTreeMap<u32, Id>,
    /// The ids that are bound to each node's ports.
    ports: FxHashMap<(usize, u16), Vec<u32>>,
    /// The server's id for each client's that has a live connection or request.
    by_client: FxHashMap<u32, u32>,
    /// The id at a node whose peer is this node's queue pair.
    by_queue_pair: FxHashMap<(usize, usize, u32), u32>,
    /// By time, and then in the order in which they were set.
    timers: BTreeMap<(Time, u64), Due>,
    ids_made: u32,
    timers_set: u64,
    ports_tried: u16,
}

struct File {
    node: usize,
    readable: Arc<EventFd>,
    /// Each with the id that it belongs to, which for a request is the listener.
    events: VecDeque<(u32, EventResp)>,
    ids: Vec<u32>,
}

struct Id {
    node: usize,
    file: u32,
    /// The user's tag. While it is 0, events are dropped.
    uid: u64,
    phase: Phase,
    local: SocketAddr,
    peer: SocketAddr,
    has_device: bool,
    reuses_address: bool,
    /// How many more requests a listener may queue.
    backlog: u32,
    path: Option<Path>,
    traffic_class: u8,
    connection: Option<Connection>,
    /// Its device was removed.
    is_closed: bool,
    /// It was killed, or it listens on a link that has failed over.
    is_silent: bool,
}

/// The kernel's `rdma_cm_state`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Idle,
    Bound,
    Listening,
    ResolvingAddress,
    AddressResolved,
    RouteResolved,
    Connecting,
    Disconnected,
}

#[derive(Clone, Copy)]
struct Path {
    mtu: u8,
    has_grh: bool,
}

enum Due {
    Arrival(Box<Message>),
    /// An id sends this again, unless it has been answered.
    Retry(Box<Message>, u8),
    /// An id asks for its peer's link address again, until this time.
    Lookup(u32, Time),
}

/// The managers, with the network that they work on.
pub(crate) struct Cm<'a> {
    pub all: &'a mut Managers,
    pub devices: &'a mut [Nic],
    pub switch: &'a mut Switch,
    pub now: Time,
}

impl Managers {
    pub fn next_due(&self) -> Option<Time> {
        self.timers.first_key_value().map(|((time, _), _)| *time)
    }

    fn add_id(&mut self, file: u32, uid: u64) -> u32 {
        let nowhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
        self.ids_made += 1;
        let (number, owner) = (self.ids_made, self.file(file));
        owner.ids.push(number);
        let id = Id {
            node: owner.node,
            file,
            uid,
            phase: Phase::Idle,
            local: nowhere,
            peer: nowhere,
            has_device: false,
            reuses_address: false,
            backlog: 0,
            path: None,
            traffic_class: 0,
            connection: None,
            is_closed: false,
            is_silent: false,
        };
        self.ids.insert(number, id);
        number
    }

    fn id(&mut self, number: u32) -> &mut Id {
        self.ids.get_mut(&number).expect("it has been looked up")
    }

    fn file(&mut self, descriptor: u32) -> &mut File {
        self.files.get_mut(&descriptor).expect("it is open")
    }

    fn raise(&mut self, number: u32, code: u32, status: i32, param: Option<&ConnParam>) {
        self.raise_about(number, number, code, status, param);
    }

    fn raise_about(
        &mut self,
        owner: u32,
        id: u32,
        code: u32,
        status: i32,
        param: Option<&ConnParam>,
    ) {
        let Id { uid, file, .. } = *self.id(owner);
        if uid == 0 && code != event_code::CONNECT_REQUEST {
            return;
        }
        let mut event = EventResp::new_zeroed();
        (event.uid, event.id, event.event, event.status) = (uid, id, code, status);
        if let Some(param) = param {
            event.param[..size_of::<ConnParam>()].copy_from_slice(param.as_bytes());
        }
        let file = self.file(file);
        file.events.push_back((owner, event));
        file.readable.set();
    }

    fn set_timer(&mut self, time: Time, due: Due) {
        self.timers_set += 1;
        self.timers.insert((time, self.timers_set), due);
    }

    fn ids_at(&self, node: usize, is_wanted: impl Fn(&Id) -> bool) -> Vec<u32> {
        let ids = self.ids.iter();
        ids.filter(|(_, id)| id.node == node && !id.is_closed && is_wanted(id))
            .map(|(number, _)| *number)
            .collect()
    }
}

impl File {
    /// Takes out an id and its events.
    fn release(&mut self, number: u32) -> VecDeque<(u32, EventResp)> {
        self.ids.retain(|other| *other != number);
        let events = std::mem::take(&mut self.events).into_iter();
        let released;
        (released, self.events) = events.partition(|(owner, _)| *owner == number);
        if self.events.is_empty() {
            self.readable.clear();
        }
        released
    }
}

impl Cm<'_> {
    /// Does what is due, and says whether there was anything.
    pub fn round(&mut self) -> bool {
        let mut worked = false;
        while let Some(first) = self.all.timers.first_entry()
            && first.key().0 <= self.now
        {
            worked = true;
            match first.remove() {
                Due::Arrival(message) => self.deliver(*message),
                Due::Retry(message, left) => self.retry(*message, left),
                Due::Lookup(number, end) => self.look_up(number, end),
            }
        }
        worked
    }

    /// Tells the peer, and gives up the port.
    fn close(&mut self, number: u32) {
        self.withdraw(number);
        let id = self.all.id(number);
        id.is_closed = true;
        let port = (id.node, id.local.port());
        if let Some(owners) = self.all.ports.get_mut(&port) {
            owners.retain(|other| *other != number);
        }
    }

    fn destroy(&mut self, number: u32) {
        self.close(number);
        let id = self.all.ids.remove(&number).expect("it has been looked up");
        for (_, event) in self.all.file(id.file).release(number) {
            if event.event == event_code::CONNECT_REQUEST && self.all.ids.contains_key(&event.id) {
                self.destroy(event.id);
            }
        }
    }

    /// Silences a node's handshakes and connections. Its listeners go on.
    pub fn kill(&mut self, node: usize) {
        for number in self.all.ids_at(node, |id| id.connection.is_some()) {
            self.all.id(number).is_silent = true;
            self.withdraw(number);
            if self.all.id(number).phase == Phase::Connecting {
                self.all.id(number).phase = Phase::Disconnected;
                self.all.raise(number, event_code::DISCONNECTED, 0, None);
            }
        }
    }

    /// Call it while the port is still up.
    pub fn remove_device(&mut self, node: usize) {
        for number in self.all.ids_at(node, |id| id.has_device) {
            self.all.raise(number, event_code::DEVICE_REMOVAL, 0, None);
            self.close(number);
        }
    }

    /// Acts as a bond does when it changes its active link.
    pub fn fail_over(&mut self, node: usize) {
        for number in self.all.ids_at(node, |id| id.has_device) {
            let id = self.all.id(number);
            id.is_silent |= id.phase == Phase::Listening;
            self.all.raise(number, event_code::ADDR_CHANGE, 0, None);
        }
    }
}

fn require(holds: bool) -> Result<(), Errno> {
    holds.then_some(()).ok_or(Errno::EINVAL)
}
