//! How queue pairs on any thread tell a completion queue's consumer about themselves.
//!
//! A queue pair's number survives a reset and is reused after a destroy, so a CQE alone does not
//! say which requests it is for. A closing notice therefore carries the position that the device
//! had reached: CQEs before it are for the old requests, and those after it are not.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rdma_providers::completion::{CompletionProbe, Side, distance, produced};
use rdma_sys::Waker;

use super::pair::Pair;
use super::shared::SharedSlots;
use super::sync::{AtomicBool, Mutex, lock};
use crate::types::error::{Error, Result};

pub(crate) struct Inbox {
    /// Sends the consumer here before it takes another CQE.
    attention: AtomicBool,
    mail: Mutex<Mail>,
    probe: Box<dyn CompletionProbe>,
    pub waker: Waker,
    pub capacity: u32,
}

#[derive(Default)]
struct Mail {
    /// In the order of their tickets, which is also that of their positions.
    notices: BTreeMap<Ticket, Notice>,
    next_ticket: u64,
    /// The latest position found, while the consumer cannot be far past it.
    produced: Option<u32>,
    /// Entries promised to queues.
    reserved: u64,
    /// For each shared receive queue, how many queue pairs draw on its one reservation.
    sharers: HashMap<u64, usize>,
    device_gone: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

#[derive(Clone)]
pub(crate) struct Notice {
    pub pair: Arc<Pair>,
    pub side: Side,
    pub event: Event,
}

#[derive(Clone, Copy)]
pub(crate) enum Event {
    Opened,
    /// The device has let go of the requests before `end`, and writes no CQE for them from
    /// `position` on. `last` is set if the queue is gone, and holds the room to give back.
    Closed {
        position: u32,
        end: u64,
        last: Option<Room>,
    },
}

/// The entries that one queue has been promised.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub entries: u64,
    /// Set if they are promised to a shared receive queue, once for all its queue pairs.
    pub shared_queue: Option<u64>,
}

impl Room {
    /// For a queue of this depth, or else the shared one that takes its place.
    pub fn of(depth: u64, shared: Option<&SharedSlots>) -> Self {
        Self {
            entries: shared.map_or(depth, |slots| slots.depth.into()),
            shared_queue: shared.map(|slots| slots.id),
        }
    }
}

/// What the consumer must do next.
pub(crate) enum Due {
    Notice(Notice),
    /// Take the next CQE; if there is none, cancel whatever is outstanding.
    DeviceGone,
    /// Take the next CQE.
    Nothing,
}

impl Inbox {
    pub fn new(probe: Box<dyn CompletionProbe>, waker: Waker, capacity: u32) -> Self {
        Self {
            attention: AtomicBool::new(false),
            mail: Mutex::default(),
            probe,
            waker,
            capacity,
        }
    }

    /// Promises room for queues' completions, all or none.
    pub fn reserve(&self, rooms: &[Room], overcommit: bool) -> Result<()> {
        let mut mail = lock(&self.mail);
        let is_new = |room: &&Room| {
            room.shared_queue
                .is_none_or(|id| !mail.sharers.contains_key(&id))
        };
        let needed: u64 = rooms.iter().filter(is_new).map(|room| room.entries).sum();
        let free = u64::from(self.capacity).saturating_sub(mail.reserved);
        if needed > free && !overcommit {
            return Err(Error::CompletionQueueTooSmall {
                needed: needed as usize,
                free: free as usize,
                capacity: self.capacity as usize,
            });
        }
        mail.reserved += needed;
        for id in rooms.iter().filter_map(|room| room.shared_queue) {
            *mail.sharers.entry(id).or_default() += 1;
        }
        Ok(())
    }

    pub fn release(&self, room: Room) {
        lock(&self.mail).release(room);
    }

    /// Announces a queue, before its first request is posted.
    pub fn open(&self, pair: &Arc<Pair>, side: Side) -> Ticket {
        self.deliver(
            &mut lock(&self.mail),
            Notice {
                pair: pair.clone(),
                side,
                event: Event::Opened,
            },
        )
    }

    /// Announces that the kernel has reset a queue.
    pub fn reset(&self, pair: &Arc<Pair>, side: Side) {
        let mut mail = lock(&self.mail);
        let position = self.last_cqe_for(&mut mail, pair, side);
        pair.ledger(side).start_reset(position.is_some());
        if let Some(position) = position {
            self.close_at(&mut mail, pair, side, position, None);
        }
    }

    /// Announces that the kernel has destroyed a queue.
    pub fn destroyed(&self, pair: &Arc<Pair>, side: Side, opened: Ticket) {
        let mut mail = lock(&self.mail);
        let ledger = pair.ledger(side);
        let mut room = Room::of(
            ledger.depth(),
            pair.shared.as_deref().filter(|_| side == Side::Receive),
        );
        let position = self.last_cqe_for(&mut mail, pair, side);
        // A completion queue that nobody polls must not collect idle queue pairs for ever.
        if position.is_none() && !ledger.is_stale() && mail.notices.remove(&opened).is_some() {
            return mail.release(room);
        }
        if room.shared_queue.is_none() {
            let in_use = ledger.outstanding().min(room.entries);
            mail.release(Room {
                entries: room.entries - in_use,
                shared_queue: None,
            });
            room.entries = in_use;
        }
        let position = position.unwrap_or_else(|| self.produced(&mut mail));
        self.close_at(&mut mail, pair, side, position, Some(room));
    }

    /// From now on no CQE will come, and the device touches no memory.
    pub fn device_gone(&self) {
        lock(&self.mail).device_gone = true;
        self.attention.store(true, Ordering::Release);
        self.waker.wake();
    }

    /// Where a stopped queue's CQEs end, or `None` if the consumer has nothing of it left to see.
    fn last_cqe_for(&self, mail: &mut Mail, pair: &Pair, side: Side) -> Option<u32> {
        if side == Side::Receive && pair.shared.is_some() {
            let position = produced(&*self.probe, mail.produced);
            (distance(self.probe.consumed(), position) > 0).then(|| *mail.produced.insert(position))
        } else {
            (pair.ledger(side).outstanding() > 0).then(|| self.produced(mail))
        }
    }

    fn produced(&self, mail: &mut Mail) -> u32 {
        *mail.produced.insert(produced(&*self.probe, mail.produced))
    }

    fn close_at(
        &self,
        mail: &mut Mail,
        pair: &Arc<Pair>,
        side: Side,
        position: u32,
        last: Option<Room>,
    ) {
        let event = Event::Closed {
            position,
            end: pair.ledger(side).head(),
            last,
        };
        self.deliver(
            mail,
            Notice {
                pair: pair.clone(),
                side,
                event,
            },
        );
        self.waker.wake();
    }

    fn deliver(&self, mail: &mut Mail, notice: Notice) -> Ticket {
        let ticket = Ticket(mail.next_ticket);
        mail.next_ticket += 1;
        mail.notices.insert(ticket, notice);
        self.attention.store(true, Ordering::Release);
        ticket
    }

    /// The consumer asks this after it has seen a CQE, and before it acts on it.
    #[inline(always)]
    pub fn wants_attention(&self) -> bool {
        self.attention.load(Ordering::Acquire)
    }

    /// What the consumer, which has consumed up to `consumed`, must do. A closing notice stays
    /// until [`finish`](Self::finish).
    pub fn due(&self, consumed: u32) -> Due {
        let mail = &mut *lock(&self.mail);
        let Some(first) = mail.notices.first_entry() else {
            mail.produced = None;
            self.attention.store(mail.device_gone, Ordering::Release);
            return if mail.device_gone {
                Due::DeviceGone
            } else {
                Due::Nothing
            };
        };
        match first.get().event {
            Event::Opened => Due::Notice(first.remove()),
            // Only an overrun makes a CQE that was once seen vanish; waiting for it would hang.
            Event::Closed { position, .. }
                if distance(consumed, position) > 0 && self.probe.is_written(consumed) =>
            {
                Due::Nothing
            }
            Event::Closed { .. } => Due::Notice(first.get().clone()),
        }
    }

    /// Removes the closing notice that [`due`](Self::due) gave.
    pub fn finish(&self) {
        let mut mail = lock(&self.mail);
        if let Some((
            _,
            Notice {
                event: Event::Closed {
                    last: Some(room), ..
                },
                ..
            },
        )) = mail.notices.pop_first()
        {
            mail.release(room);
        }
    }
}

impl Mail {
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
