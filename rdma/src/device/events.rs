//! What a device reports apart from completions.

use std::collections::VecDeque;
use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Mutex;
use std::time::Duration;

use rdma_sys::abi::{AsyncEventDesc, event};
use rdma_sys::{Waker, wait_readable};

use super::{Context, Device};
use crate::types::cause::Cause;
use crate::types::error::{Error, Result};
use crate::types::ids::{CompletionQueueId, QueuePairId, SharedReceiveQueueId};
use crate::types::util::{Deadline, lock};

/// A program that never reads events must not collect them for ever.
const BACKLOG_LIMIT: usize = 4096;

/// Something that happened to a device, a port or a queue. There is nothing to acknowledge.
///
/// ```
/// let device = rdma::Device::open("sim:mlx5")?;
/// while let Some(event) = device.poll_event() {
///     println!("{event}");
///     if let rdma::Event::DeviceGone = event {
///         break;
///     }
/// }
/// # Ok::<(), rdma::Error>(())
/// ```
#[doc(alias = "ibv_async_event")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The device was unplugged or has failed for good. Outstanding requests now complete with
    /// [`Cause::DeviceGone`]. A shared receive queue's come back from its
    /// [`destroy`](crate::SharedReceiveQueue::destroy).
    #[doc(alias = "IBV_EVENT_DEVICE_FATAL")]
    DeviceGone,
    /// A port can carry traffic.
    #[doc(alias = "IBV_EVENT_PORT_ACTIVE")]
    #[non_exhaustive]
    PortUp {
        /// Its number.
        port: u8,
    },
    /// A port's link is down.
    #[doc(alias = "IBV_EVENT_PORT_ERR")]
    #[non_exhaustive]
    PortDown {
        /// Its number.
        port: u8,
    },
    /// A port's LID or its GID table has changed.
    #[doc(alias = "IBV_EVENT_LID_CHANGE", alias = "IBV_EVENT_GID_CHANGE")]
    #[non_exhaustive]
    AddressChanged {
        /// Its number.
        port: u8,
    },
    /// A port's P_Key table has changed.
    #[doc(alias = "IBV_EVENT_PKEY_CHANGE")]
    #[non_exhaustive]
    PartitionsChanged {
        /// Its number.
        port: u8,
    },
    /// A port's subnet manager has changed or restarted.
    #[doc(alias = "IBV_EVENT_SM_CHANGE", alias = "IBV_EVENT_CLIENT_REREGISTER")]
    #[non_exhaustive]
    SubnetManagerChanged {
        /// Its number.
        port: u8,
    },
    /// A completion queue has overflowed, and has lost completions. Reset or drop its queue pairs
    /// to get their buffers back. Shared receives whose completions were lost come back only from
    /// their queue's [`destroy`](crate::SharedReceiveQueue::destroy).
    #[doc(alias = "IBV_EVENT_CQ_ERR")]
    #[non_exhaustive]
    CompletionQueueFailed {
        /// Which.
        queue: CompletionQueueId,
    },
    /// A queue pair has entered the error state, with no request of its own to blame.
    #[doc(
        alias = "IBV_EVENT_QP_FATAL",
        alias = "IBV_EVENT_QP_REQ_ERR",
        alias = "IBV_EVENT_QP_ACCESS_ERR"
    )]
    #[non_exhaustive]
    QueuePairFailed {
        /// Which.
        queue_pair: QueuePairId,
        /// Why.
        cause: Cause,
    },
    /// A queue pair in RTR has had its first packet.
    #[doc(alias = "IBV_EVENT_COMM_EST")]
    #[non_exhaustive]
    FirstPacket {
        /// Which.
        queue_pair: QueuePairId,
    },
    /// A failed queue pair will take nothing more from its shared receive queue. Soft-RoCE in Linux
    /// 6.1 never says so.
    #[doc(alias = "IBV_EVENT_QP_LAST_WQE_REACHED")]
    #[non_exhaustive]
    LastReceiveTaken {
        /// Which.
        queue_pair: QueuePairId,
    },
    /// A shared receive queue has fallen below its [limit](crate::SharedReceiveQueue::arm_limit).
    #[doc(alias = "IBV_EVENT_SRQ_LIMIT_REACHED")]
    #[non_exhaustive]
    SharedQueueLow {
        /// Which.
        queue: SharedReceiveQueueId,
    },
    /// A shared receive queue has failed.
    #[doc(alias = "IBV_EVENT_SRQ_ERR")]
    #[non_exhaustive]
    SharedQueueFailed {
        /// Which.
        queue: SharedReceiveQueueId,
    },
}

/// One line for a log, such as `port 1 is down`.
impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::DeviceGone => Cause::DeviceGone.fmt(f),
            Self::PortUp { port } => write!(f, "port {port} is up"),
            Self::PortDown { port } => write!(f, "port {port} is down"),
            Self::AddressChanged { port } => write!(f, "port {port}'s addresses have changed"),
            Self::PartitionsChanged { port } => write!(f, "port {port}'s P_Key table has changed"),
            Self::SubnetManagerChanged { port } => {
                write!(f, "port {port}'s subnet manager has changed or restarted")
            }
            Self::CompletionQueueFailed { queue } => {
                write!(f, "completion queue {} has overflowed", queue.0)
            }
            Self::QueuePairFailed { queue_pair, cause } => {
                write!(f, "queue pair {} has failed: {cause}", queue_pair.0)
            }
            Self::FirstPacket { queue_pair } => {
                write!(f, "queue pair {} has had its first packet", queue_pair.0)
            }
            Self::LastReceiveTaken { queue_pair } => {
                write!(
                    f,
                    "queue pair {} takes no more shared receives",
                    queue_pair.0
                )
            }
            Self::SharedQueueLow { queue } => {
                write!(f, "shared receive queue {} is below its limit", queue.0)
            }
            Self::SharedQueueFailed { queue } => {
                write!(f, "shared receive queue {} has failed", queue.0)
            }
        }
    }
}

impl Event {
    fn concerns_observers(self) -> bool {
        matches!(
            self,
            Self::DeviceGone
                | Self::CompletionQueueFailed { .. }
                | Self::QueuePairFailed { .. }
                | Self::SharedQueueFailed { .. }
                | Self::LastReceiveTaken { .. }
        )
    }

    /// `None` for events of features that are never switched on, such as path migration.
    fn decode(
        AsyncEventDesc {
            element,
            event_type,
            ..
        }: AsyncEventDesc,
    ) -> Option<Self> {
        let (port, queue_pair) = (element as u8, QueuePairId(element));
        let failed = |cause| Self::QueuePairFailed { queue_pair, cause };
        Some(match event_type {
            event::DEVICE_FATAL => Self::DeviceGone,
            event::PORT_ACTIVE => Self::PortUp { port },
            event::PORT_ERR => Self::PortDown { port },
            event::LID_CHANGE | event::GID_CHANGE => Self::AddressChanged { port },
            event::PKEY_CHANGE => Self::PartitionsChanged { port },
            event::SM_CHANGE | event::CLIENT_REREGISTER => Self::SubnetManagerChanged { port },
            event::CQ_ERR => Self::CompletionQueueFailed {
                queue: CompletionQueueId(element),
            },
            event::QP_FATAL => failed(Cause::Device),
            event::QP_REQ_ERR => failed(Cause::PeerViolatedProtocol),
            event::QP_ACCESS_ERR => failed(Cause::PeerViolatedAccess),
            event::COMM_EST => Self::FirstPacket { queue_pair },
            event::QP_LAST_WQE_REACHED => Self::LastReceiveTaken { queue_pair },
            event::SRQ_LIMIT_REACHED => Self::SharedQueueLow {
                queue: SharedReceiveQueueId(element),
            },
            event::SRQ_ERR => Self::SharedQueueFailed {
                queue: SharedReceiveQueueId(element),
            },
            _ => return None,
        })
    }
}

/// Events that the library has read and acted on, and that the user has yet to see.
pub(super) struct Backlog {
    events: Mutex<VecDeque<Event>>,
    /// Readable while there is one here or in the kernel.
    waker: Waker,
}

impl Backlog {
    pub fn new(waker: Waker) -> Self {
        Self {
            events: Mutex::default(),
            waker,
        }
    }
}

impl Context {
    /// Reads the kernel's events, and tells the queues that they concern. When it returns, every
    /// event that was waiting has had its effect, whichever thread read it.
    pub fn collect_events(&self) {
        // Dropping the last reference to a pair may run the user's code, so that waits for the unlock.
        let (mut concerned, mut failures) = (Vec::new(), Vec::new());
        let mut backlog = lock(&self.backlog.events);
        while let Ok(Some(record)) = self.driver.next_event() {
            let Some(event) = Event::decode(record) else {
                continue;
            };
            match event {
                Event::DeviceGone => self.give_up(),
                Event::QueuePairFailed { queue_pair, cause } => {
                    concerned.extend(
                        self.queue_pairs
                            .get(queue_pair.0)
                            .inspect(|pair| pair.failed(cause)),
                    );
                }
                Event::LastReceiveTaken { queue_pair } => {
                    let pair = self.queue_pairs.get(queue_pair.0);
                    concerned.extend(pair.inspect(|pair| pair.last_wqe_reached()));
                }
                _ => {}
            }
            if event.concerns_observers() {
                failures.push(event);
            }
            if backlog.len() == BACKLOG_LIMIT {
                backlog.pop_front();
            }
            backlog.push_back(event);
            self.backlog.waker.wake();
        }
        drop(backlog);
        for event in failures {
            self.announce_failure(event);
        }
    }
}

impl Device {
    /// Takes the oldest event, if there is one. It never waits. Only the latest 4,096 are kept.
    #[doc(alias = "ibv_get_async_event")]
    pub fn poll_event(&self) -> Option<Event> {
        self.0.collect_events();
        let mut backlog = lock(&self.0.backlog.events);
        if backlog.len() <= 1 {
            self.0.backlog.waker.clear();
        }
        backlog.pop_front()
    }

    /// Sleeps until there is an event, or for `timeout`; `Duration::MAX` is for ever.
    ///
    /// # Errors
    /// The device is gone, and its last event has been taken.
    pub fn wait_event(&self, timeout: Duration) -> Result<Option<Event>> {
        let (operation, deadline) = ("wait for an event", Deadline::after(timeout));
        loop {
            if let Some(event) = self.poll_event() {
                return Ok(Some(event));
            }
            self.0.check_present(operation)?;
            if deadline.has_passed() {
                return Ok(None);
            }
            wait_readable(self.as_fd(), deadline.left())
                .map_err(|errno| Error::system(operation, errno))?;
        }
    }
}

/// Readable while [`poll_event`](Device::poll_event) may have something to take.
impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.backlog.waker.as_fd()
    }
}

impl AsRawFd for Device {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_shown_as_a_sentence_that_names_its_subject() {
        let shown = |event_type| {
            let record = AsyncEventDesc {
                element: 7,
                event_type,
                ..Default::default()
            };
            Event::decode(record).unwrap().to_string()
        };
        assert_eq!(shown(event::PORT_ERR), "port 7 is down");
        assert_eq!(shown(event::CQ_ERR), "completion queue 7 has overflowed");
        let failed = format!("queue pair 7 has failed: {}", Cause::PeerViolatedAccess);
        assert_eq!(shown(event::QP_ACCESS_ERR), failed);
    }
}
