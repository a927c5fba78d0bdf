//! What a connection shares with its reactor: its outstanding requests, its limits and its end.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{Semaphore, SetOnce, mpsc, oneshot};

use crate::device::Event;
use crate::lifeline::Lifeline;
use crate::types::error::Error;
use crate::types::util::lock;
use crate::verbs::qp::AbortHandle;
use crate::work::completion::{Cause, Completion};
use crate::work::request::PostErrorKind;

/// Why a connection is over.
#[derive(Clone, Copy, Debug)]
pub(super) enum End {
    Failed(Cause),
    PeerLeft,
    TooManyUnread(usize),
    CannotRefill(PostErrorKind),
    RuntimeStopped,
}

impl End {
    pub fn error(self, operation: &'static str) -> Error {
        match self {
            Self::Failed(Cause::DeviceGone) => Error::DeviceGone { operation },
            Self::Failed(cause) => Error::failed(operation, cause),
            Self::PeerLeft => Error::Disconnected { operation },
            Self::TooManyUnread(limit) => Error::TooManyUnread { limit },
            Self::CannotRefill(kind) => Error::NotPosted { kind },
            Self::RuntimeStopped => Error::invalid(
                operation,
                "the runtime that the reactor was made on has shut down",
            ),
        }
    }
}

/// What bounds the pool buffers that one connection can hold.
pub(super) enum Allowance {
    /// A permit for each receive that may be posted. Reading a message gives one back.
    Own(Semaphore),
    Shared {
        unread: AtomicUsize,
        limit: usize,
    },
}

pub(super) struct Route {
    /// A permit for each free slot of the send queue. It is closed at the end.
    pub room: Semaphore,
    /// Who waits for each outstanding request, in the order of the queue.
    pub replies: Mutex<VecDeque<oneshot::Sender<Completion>>>,
    pub allowance: Allowance,
    pub end: SetOnce<End>,
    pub lifeline: Mutex<Option<Lifeline>>,
    pub abort: AbortHandle,
    pub notices: mpsc::UnboundedSender<Event>,
}

impl Route {
    /// Flushes its requests and tells the peer. The first reason stays. Once this returns, nothing
    /// more is posted on the send queue.
    pub fn end(&self, reason: End) {
        let is_first = {
            let _no_post_is_under_way = lock(&self.replies);
            self.end.set(reason).is_ok()
        };
        if is_first {
            self.room.close();
            // If this is refused, the requests still end by themselves or with the device.
            let _ = self.abort.abort();
            lock(&self.lifeline).take();
            // The reactor closes the inbox, once it has delivered what arrived before now.
            let _ = self.notices.send(Event::QueuePairFailed {
                queue_pair: self.abort.queue_pair(),
                cause: Cause::Aborted,
            });
        }
    }

    pub fn error(&self, operation: &'static str) -> Error {
        let end = self.end.get().copied();
        end.unwrap_or(End::RuntimeStopped).error(operation)
    }

    /// Hands a request's completion to its future. If that is gone, the buffers are dropped.
    pub fn reply(&self, completion: Completion) {
        let waiter = lock(&self.replies).pop_front();
        if let Some(waiter) = waiter {
            self.room.add_permits(1);
            let _ = waiter.send(completion);
        }
    }

    /// Counts a message as unread, or ends the connection if that is one too many.
    pub fn admit_message(&self) -> bool {
        match &self.allowance {
            Allowance::Shared { unread, limit }
                if unread.fetch_add(1, Ordering::Relaxed) >= *limit =>
            {
                self.end(End::TooManyUnread(*limit));
                false
            }
            _ => true,
        }
    }

    pub fn message_was_read(&self) {
        match &self.allowance {
            Allowance::Own(receives) => receives.add_permits(1),
            Allowance::Shared { unread, .. } => drop(unread.fetch_sub(1, Ordering::Relaxed)),
        }
    }
}
