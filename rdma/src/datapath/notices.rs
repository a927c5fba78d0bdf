//! How queue pairs on any thread tell a completion queue's poller about themselves.
//!
//! A queue pair's number survives a reset and is reused after a destroy, so a CQE alone does not
//! say which requests it is for. A closing notice therefore carries the position that the device
//! had reached: CQEs before it are for the old requests, and those after it are not.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use rdma_providers::completion::{CompletionProbe, Side, distance, produced};
use rdma_sys::Waker;

use super::pair::Stopped;
use super::poll::QueueEnd;
use super::shared::SharedQueue;
use crate::ring::sync::{AtomicBool, Mutex, lock};
use crate::types::error::{Error, Result};

pub(super) struct Notices {
    /// Sends the poller here before it takes another CQE.
    are_pending: AtomicBool,
    state: Mutex<State>,
    probe: Box<dyn CompletionProbe>,
    pub waker: Waker,
    pub capacity: u32,
}

#[derive(Default)]
struct State {
    /// By a serial number, whose order is also that of their positions.
    notices: BTreeMap<u64, Notice>,
    next_serial: u64,
    /// The latest position found, while the poller cannot be far past it.
    produced: Option<u32>,
    /// Entries promised to queues.
    reserved: u64,
    /// For each shared receive queue, how many queue pairs draw on its one reservation.
    sharers: HashMap<u64, usize>,
    is_device_gone: bool,
}

pub(super) enum Notice {
    Opened(QueueEnd),
    Closed(Closing, Sequel),
}

/// The device has let go of a queue's requests, and writes no CQE for them from `position` on.
#[derive(Clone, Copy)]
pub(super) struct Closing {
    pub queue: u32,
    pub side: Side,
    pub stopped: Stopped,
    position: u32,
}

/// What becomes of a queue once its old requests have been cancelled.
pub(super) enum Sequel {
    Reset {
        generation: u32,
    },
    Destroyed {
        room: Room,
        /// Kept while a CQE may name one of its receives.
        _shared: Option<Arc<SharedQueue>>,
    },
}

/// One queue's place on a completion queue.
pub(super) struct Membership {
    queue: u32,
    side: Side,
    room: Room,
    /// The serial number of its latest notice.
    latest: u64,
}

/// What a stopped queue may have left for the poller.
pub(super) enum Backlog {
    Requests(usize),
    /// Any unpolled CQE may be a shared receive's.
    Shared(Arc<SharedQueue>),
}

/// The entries that one queue has been promised.
#[derive(Clone, Copy)]
pub(super) struct Room {
    entries: u64,
    /// Set if they are promised to a shared receive queue, once for all its queue pairs.
    shared_queue: Option<u64>,
}

impl Room {
    /// For a queue of this depth, or else the shared one that takes its place.
    pub fn of(depth: u32, shared: Option<&Arc<SharedQueue>>) -> Self {
        Self {
            entries: shared.map_or(depth, |queue| queue.depth).into(),
            shared_queue: shared.map(|queue| queue.id),
        }
    }
}

/// What the poller must do next.
pub(super) enum Due {
    Open(QueueEnd),
    /// Cancel the queue's old requests, then call [`Notices::finish_closing`].
    Close(Closing),
    /// Take the next CQE; if there is none, cancel whatever is outstanding.
    DeviceGone,
    /// Take the next CQE.
    Nothing,
}

impl Notices {
    pub fn new(probe: Box<dyn CompletionProbe>, waker: Waker, capacity: u32) -> Self {
        Self {
            are_pending: AtomicBool::new(false),
            state: Mutex::default(),
            probe,
            waker,
            capacity,
        }
    }

    /// Promises room for queues' completions, all or none.
    pub fn reserve(&self, rooms: &[Room], overcommit: bool) -> Result<()> {
        let mut state = lock(&self.state);
        let is_new = |room: &&Room| {
            room.shared_queue
                .is_none_or(|id| !state.sharers.contains_key(&id))
        };
        let needed: u64 = rooms.iter().filter(is_new).map(|room| room.entries).sum();
        let free = u64::from(self.capacity).saturating_sub(state.reserved);
        if needed > free && !overcommit {
            return Err(Error::CompletionQueueTooSmall {
                needed: needed as usize,
                free: free as usize,
                capacity: self.capacity as usize,
            });
        }
        state.reserved += needed;
        for id in rooms.iter().filter_map(|room| room.shared_queue) {
            *state.sharers.entry(id).or_default() += 1;
        }
        Ok(())
    }

    pub fn release(&self, room: Room) {
        lock(&self.state).release(room);
    }

    /// Hands the poller its end of a queue, before the queue's first request is posted.
    pub fn open(&self, end: QueueEnd, room: Room) -> Membership {
        let (queue, side) = end.key();
        let latest = self.deliver(&mut lock(&self.state), Notice::Opened(end));
        Membership {
            queue,
            side,
            room,
            latest,
        }
    }

    /// Announces that the kernel has reset a queue, whose later requests are of `generation`.
    pub fn reset(
        &self,
        member: &mut Membership,
        stopped: Stopped,
        generation: u32,
        backlog: Backlog,
    ) {
        let state = &mut *lock(&self.state);
        let (position, is_idle) = self.end_of_cqes(state, &backlog);
        // A completion queue that nobody polls must not collect an idle queue's notices for ever.
        match state.notices.get_mut(&member.latest).filter(|_| is_idle) {
            Some(Notice::Opened(end)) => end.set_generation(generation),
            Some(Notice::Closed(_, sequel)) => *sequel = Sequel::Reset { generation },
            None => {
                let notice = Notice::Closed(
                    member.closing(stopped, position),
                    Sequel::Reset { generation },
                );
                member.latest = self.deliver(state, notice);
            }
        }
        if !is_idle {
            self.waker.wake();
        }
    }

    /// Announces that the kernel has destroyed a queue. Returns what is to be dropped, with no lock
    /// held, if the poller had yet to hear of the queue and now never needs to.
    pub fn destroyed(
        &self,
        member: &Membership,
        stopped: Stopped,
        backlog: Backlog,
    ) -> Option<Notice> {
        let state = &mut *lock(&self.state);
        let (position, is_idle) = self.end_of_cqes(state, &backlog);
        let mut room = member.room;
        if is_idle && matches!(state.notices.get(&member.latest), Some(Notice::Opened(_))) {
            state.release(room);
            return state.notices.remove(&member.latest);
        }
        let _shared = match backlog {
            Backlog::Requests(outstanding) => {
                let unused = room.entries.saturating_sub(outstanding as u64);
                state.release(Room {
                    entries: unused,
                    ..room
                });
                room.entries -= unused;
                None
            }
            Backlog::Shared(queue) => (!is_idle).then_some(queue),
        };
        let sequel = Sequel::Destroyed { room, _shared };
        self.deliver(
            state,
            Notice::Closed(member.closing(stopped, position), sequel),
        );
        self.waker.wake();
        None
    }

    /// From now on no CQE will come.
    pub fn device_gone(&self) {
        let mut state = lock(&self.state);
        state.is_device_gone = true;
        self.are_pending.store(true, Release);
        self.waker.wake();
    }

    /// Where a stopped queue's CQEs end, and whether the poller has nothing of it left to see.
    fn end_of_cqes(&self, state: &mut State, backlog: &Backlog) -> (u32, bool) {
        let position = produced(&*self.probe, state.produced);
        state.produced = Some(position);
        let is_idle = match backlog {
            Backlog::Requests(outstanding) => *outstanding == 0,
            Backlog::Shared(_) => distance(self.probe.consumed(), position) <= 0,
        };
        (position, is_idle)
    }

    fn deliver(&self, state: &mut State, notice: Notice) -> u64 {
        let serial = state.next_serial;
        state.next_serial += 1;
        state.notices.insert(serial, notice);
        self.are_pending.store(true, Release);
        serial
    }

    /// The poller asks this after it has seen a CQE, and before it acts on it: a notice that
    /// precedes the CQE was left before the CQE was written. The notice itself is read under the lock.
    #[inline(always)]
    pub fn are_pending(&self) -> bool {
        self.are_pending.load(Relaxed)
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.state).notices.is_empty()
    }

    /// What the poller, which has consumed up to `consumed`, must do.
    pub fn due(&self, consumed: u32) -> Due {
        let state = &mut *lock(&self.state);
        let Some(first) = state.notices.first_entry() else {
            state.produced = None;
            self.are_pending.store(state.is_device_gone, Release);
            return if state.is_device_gone {
                Due::DeviceGone
            } else {
                Due::Nothing
            };
        };
        match *first.get() {
            // Only an overrun makes a CQE that was once seen vanish; waiting for it would hang.
            Notice::Closed(Closing { position, .. }, _)
                if distance(consumed, position) > 0 && self.probe.is_written(consumed) =>
            {
                Due::Nothing
            }
            Notice::Closed(closing, _) => Due::Close(closing),
            Notice::Opened(_) => match first.remove() {
                Notice::Opened(end) => Due::Open(end),
                Notice::Closed(..) => unreachable!("it was just matched"),
            },
        }
    }

    /// Removes the closing notice that [`due`](Self::due) gave.
    pub fn finish_closing(&self) -> Sequel {
        let mut state = lock(&self.state);
        let Some((_, Notice::Closed(_, sequel))) = state.notices.pop_first() else {
            unreachable!("only the poller removes a closing notice");
        };
        if let Sequel::Destroyed { room, .. } = sequel {
            state.release(room);
        }
        sequel
    }
}

impl Membership {
    fn closing(&self, stopped: Stopped, position: u32) -> Closing {
        Closing {
            queue: self.queue,
            side: self.side,
            stopped,
            position,
        }
    }
}

impl State {
    fn release(&mut self, room: Room) {
        if let Some(id) = room.shared_queue {
            match self.sharers.get_mut(&id) {
                Some(sharers @ 2..) => return *sharers -= 1,
                _ => drop(self.sharers.remove(&id)),
            }
        }
        self.reserved -= room.entries;
    }
}
