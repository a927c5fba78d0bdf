//! The part of a completion queue that its queue pairs and handles share with its poller.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex};

use rdma_providers::driver::{Channel, NewCompletionQueue};
use rdma_sys::{Object, Waker};

use super::notices::Notices;
use super::poll::Poller;
use crate::device::{CompletionQueueEvents, Context};
use crate::types::util::lock;

pub(crate) struct CompletionState {
    pub id: u64,
    pub(super) notices: Arc<Notices>,
    /// The poller, once its owner has dropped it. Queue pairs still need it to take their buffers out
    /// of their slots, and to give shared receive queues their room back.
    dropped_poller: Mutex<Option<Box<Poller>>>,
    pub object: Arc<Object>,
    pub channel: Box<dyn Channel>,
    pub context: Arc<Context>,
}

/// A poller, which stays with its queue when this is dropped.
// Optimiser trick: with the poller first, no register is spent on its address.
#[repr(C)]
pub(crate) struct OwnedPoller<H> {
    poller: ManuallyDrop<Poller>,
    queue: Arc<CompletionState>,
    /// What its owner made of the queue.
    pub handle: H,
}

impl<H> OwnedPoller<H> {
    pub fn parts(&mut self) -> (&mut Poller, &H) {
        (&mut self.poller, &self.handle)
    }

    #[inline(always)]
    pub fn get(&mut self) -> &mut Poller {
        &mut self.poller
    }
}

impl<H> Drop for OwnedPoller<H> {
    fn drop(&mut self) {
        // SAFETY: this is the field's last use.
        let poller = unsafe { ManuallyDrop::take(&mut self.poller) };
        // A forked child must not take the parent's CQEs, nor wait for its locks.
        if self.queue.context.driver.in_owner_process() {
            *lock(&self.queue.dropped_poller) = Some(Box::new(poller));
            self.queue.discard_if_dropped();
        }
    }
}

impl CompletionState {
    /// `waker` is readable when `channel` is.
    pub fn open<H>(
        id: u64,
        new: NewCompletionQueue,
        channel: Box<dyn Channel>,
        waker: Waker,
        context: &Arc<Context>,
        make_handle: fn(Arc<Self>) -> H,
    ) -> OwnedPoller<H> {
        let notices = Arc::new(Notices::new(new.probe, waker, new.capacity));
        let poller = Poller::new(new.ring, notices.clone(), context.clone());
        let queue = Arc::new(Self {
            id,
            notices,
            dropped_poller: Mutex::default(),
            object: Arc::new(new.object),
            channel,
            context: context.clone(),
        });
        context.completion_queues.insert(id, &(queue.clone() as _));
        let poller = ManuallyDrop::new(poller);
        OwnedPoller {
            poller,
            handle: make_handle(queue.clone()),
            queue,
        }
    }

    pub fn capacity(&self) -> usize {
        self.notices.capacity as usize
    }

    /// Readable when the channel is, or a notice has left something to poll.
    pub fn waker(&self) -> &Waker {
        &self.notices.waker
    }

    /// If the poller's owner has gone, takes every completion and drops it.
    pub(super) fn discard_if_dropped(&self) {
        // Outside the lock, since dropping a buffer can run the user's code. A thread that finds the
        // poller taken leaves its notice to this one.
        while let Some(poller) = { lock(&self.dropped_poller).take() } {
            let put_back = |poller| *lock(&self.dropped_poller) = Some(poller);
            let mut poller = scopeguard::guard(poller, put_back);
            while poller.poll().is_some() {}
            drop(poller);
            if self.notices.is_empty() {
                break;
            }
        }
    }
}

impl CompletionQueueEvents for CompletionState {
    fn device_gone(&self) {
        self.notices.device_gone();
    }
}

impl Drop for CompletionState {
    fn drop(&mut self) {
        if self.context.driver.in_owner_process() {
            self.context.completion_queues.remove(self.id);
        }
    }
}
