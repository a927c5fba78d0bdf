//! Sleeping until there is a completion.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use rdma_providers::completion::CompletionRing;
use rdma_providers::with_ring;
use rdma_sys::Errno;

use super::CompletionQueue;
use crate::types::error::{Error, Result};
use crate::types::util::Deadline;
use crate::work::completion::Completion;

const WAIT: &str = "wait for a completion";

impl CompletionQueue {
    /// Takes the next completion, sleeping for up to `timeout` until there is one; `Duration::MAX`
    /// is for ever. It misses none, whenever it arrives.
    ///
    /// # Errors
    /// The device is gone, and every request has been handed back. Or it is an early EFA, which has no
    /// completion events and must be polled.
    #[doc(alias = "ibv_get_cq_event")]
    pub fn wait(&mut self, timeout: Duration) -> Result<Option<Completion>> {
        let deadline = Deadline::after(timeout);
        loop {
            if let Some(completion) = self.poll_one() {
                return Ok(Some(completion));
            }
            let armed = self.arm();
            // One that came before the arming raises no event.
            if let Some(completion) = self.poll_one() {
                return Ok(Some(completion));
            }
            armed?;
            let context = &self.poller.handle.0.context;
            let ready = rdma_sys::wait([self.as_fd(), context.driver.events()], deadline.left());
            if let [_, true] = ready.map_err(|errno| Error::system(WAIT, errno))? {
                context.collect_events();
            }
            if deadline.has_passed() {
                return Ok(self.poll_one());
            }
        }
    }

    /// Makes the queue's [descriptor](AsFd) readable at the next completion, for an event loop of
    /// your own. Poll once more after arming and before sleeping, and watch the
    /// [`Device`](crate::Device)'s descriptor too.
    ///
    /// # Errors
    /// The device is gone. Polling still hands back the outstanding requests.
    #[doc(alias = "ibv_req_notify_cq", alias = "ibv_ack_cq_events")]
    pub fn arm(&mut self) -> Result<()> {
        self.arm_for(false)
    }

    /// As [`arm`](Self::arm), but for the next [solicited](crate::SendRequest::solicited) message or
    /// failure only. Soft-RoCE does not count failures, and EFA counts every completion.
    ///
    /// # Errors
    /// The device is gone.
    pub fn arm_solicited(&mut self) -> Result<()> {
        self.arm_for(true)
    }

    fn arm_for(&mut self, solicited_only: bool) -> Result<()> {
        let (poller, handle) = self.poller.parts();
        let shared = &handle.0;
        shared.waker().clear();
        let armed = with_ring!(AnyCompletionRing, &mut poller.ring, |ring| loop {
            match shared.channel.take_event() {
                Ok(true) => ring.event_read(),
                Ok(false) => break ring.arm(solicited_only),
                Err(errno) => break Err(errno),
            }
        });
        if armed == Err(Errno::EOPNOTSUPP) {
            return Err(Error::Unsupported {
                operation: WAIT,
                reason: "this device has no completion events (poll the queue instead)".to_owned(),
            });
        }
        if armed == Err(Errno::EIO) {
            shared.context.give_up();
        }
        armed.map_err(|errno| Error::kernel(WAIT, errno))?;
        shared.context.check_present(WAIT)
    }
}

/// Readable once an [armed](CompletionQueue::arm) queue may have a completion, until it is armed
/// again.
impl AsFd for CompletionQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.handle.0.waker().as_fd()
    }
}

impl AsRawFd for CompletionQueue {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}
