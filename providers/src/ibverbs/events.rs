//! Asynchronous events. Each is acknowledged as it is read, since a destroy waits for that.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::with_exposed_provenance;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdma_sys::abi::{AsyncEventDesc, event, ibverbs as ibv};
use rdma_sys::ibverbs::status;
use rdma_sys::{Errno, EventFile, Waker, wait_readable};

use super::context::Opened;
use super::lock;

/// A program that never reads events must not collect them for ever.
const QUEUE_LIMIT: usize = 1 << 16;

pub(super) struct Events {
    /// A copy of the context's descriptor. It shares the flag that makes reads return at once.
    file: EventFile,
    /// Readable while an event waits here or in the kernel.
    waker: Waker,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Events that the provider has read ahead, or has raised itself.
    queue: VecDeque<AsyncEventDesc>,
    /// By queue pair id.
    seen: HashMap<u64, Seen>,
}

/// What events have said about a queue pair since its last reset.
#[derive(Clone, Copy, Default)]
pub(super) struct Seen {
    pub failure: bool,
    pub last_receive: bool,
}

impl Events {
    pub fn new(opened: &Opened) -> Result<Self, Errno> {
        // SAFETY: the context is open, and so is its descriptor.
        let file = unsafe { BorrowedFd::borrow_raw((*opened.raw()).async_fd) };
        let file = EventFile::new(file.try_clone_to_owned()?);
        Ok(Self {
            waker: Waker::new(file.as_fd())?,
            file,
            state: Mutex::default(),
        })
    }

    pub fn next(&self, opened: &Opened) -> Result<Option<AsyncEventDesc>, Errno> {
        let mut state = lock(&self.state);
        let Some(event) = state.queue.pop_front() else {
            return state.read(opened);
        };
        if state.queue.is_empty() {
            self.waker.clear();
        }
        Ok(Some(event))
    }

    /// Reports something that the provider has found out itself.
    pub fn raise(&self, element: u64, event_type: u32) {
        self.enqueue(&mut lock(&self.state), record(element, event_type));
    }

    fn enqueue(&self, state: &mut State, event: AsyncEventDesc) {
        if state.queue.len() == QUEUE_LIMIT {
            state.queue.pop_front();
        }
        state.queue.push_back(event);
        self.waker.wake();
    }

    /// Reads ahead, and says what is then known of a queue pair.
    pub fn seen(&self, opened: &Opened, queue_pair: u64) -> Seen {
        let mut state = lock(&self.state);
        while let Ok(Some(event)) = state.read(opened) {
            self.enqueue(&mut state, event);
        }
        state.seen.get(&queue_pair).copied().unwrap_or_default()
    }

    /// Call after a reset or a destroy.
    pub fn forget(&self, queue_pair: u64) {
        lock(&self.state).seen.remove(&queue_pair);
    }

    /// Waits until a failed queue pair takes nothing more from its shared receive queue.
    pub fn await_last_receive(&self, opened: &Opened, queue_pair: u64) {
        /// For a driver that never sends the event.
        const PATIENCE: Duration = Duration::from_secs(1);
        /// Another thread may read the event first, and then the descriptor does not tell.
        const NAP: Duration = Duration::from_millis(1);
        let start = Instant::now();
        while !self.seen(opened, queue_pair).last_receive && start.elapsed() < PATIENCE {
            let _ = wait_readable(self.file.as_fd(), Some(NAP));
        }
    }
}

impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.waker.as_fd()
    }
}

impl State {
    fn read(&mut self, opened: &Opened) -> Result<Option<AsyncEventDesc>, Errno> {
        let (library, mut raw) = (opened.library, ibv::AsyncEvent::default());
        // SAFETY: the context is open, and the struct is the call's to fill.
        match status(|| unsafe { (library.ibv_get_async_event)(opened.raw(), &raw mut raw) }) {
            Err(Errno::EAGAIN) => return Ok(None),
            result => result?,
        }
        // SAFETY: the event's type says what its element points to, and that object cannot be freed
        // until the event is acknowledged. Its context field holds its id.
        let element = unsafe {
            let object = with_exposed_provenance::<u8>(raw.element as usize);
            let element = match raw.event_type {
                event::CQ_ERR => (*object.cast::<ibv::Cq>()).cq_context,
                event::SRQ_ERR | event::SRQ_LIMIT_REACHED => {
                    (*object.cast::<ibv::Srq>()).srq_context
                }
                event::QP_FATAL..=event::PATH_MIG_ERR | event::QP_LAST_WQE_REACHED => {
                    let id = (*object.cast::<ibv::Qp>()).qp_context;
                    self.note(id, raw.event_type);
                    id
                }
                _ => raw.element & u64::from(u32::MAX),
            };
            (library.ibv_ack_async_event)(&raw mut raw);
            element
        };
        Ok(Some(record(element, raw.event_type)))
    }

    fn note(&mut self, queue_pair: u64, event_type: u32) {
        match event_type {
            event::QP_FATAL | event::QP_REQ_ERR | event::QP_ACCESS_ERR => {
                self.seen.entry(queue_pair).or_default().failure = true;
            }
            event::QP_LAST_WQE_REACHED => {
                self.seen.entry(queue_pair).or_default().last_receive = true;
            }
            _ => {}
        }
    }
}

fn record(element: u64, event_type: u32) -> AsyncEventDesc {
    AsyncEventDesc {
        element,
        event_type,
        reserved: 0,
    }
}
