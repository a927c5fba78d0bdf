//! The task that drives a reactor's engine.

use std::future::poll_fn;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::Poll;

use rdma_sys::Epoll;
use tokio::time::{Instant, sleep_until};

use super::readiness::Readiness;
use crate::connection::{Next, SharedEngine};
use crate::types::error::Result;

/// It holds the engine only while it works, so the queues go with the reactor's last connection.
pub(super) struct Driver {
    engine: Weak<SharedEngine>,
    descriptors: Readiness<Descriptors>,
}

struct Descriptors(Arc<Epoll>);

impl AsRawFd for Descriptors {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

impl Driver {
    pub fn new(engine: &Arc<SharedEngine>, descriptors: Arc<Epoll>) -> Result<Self> {
        Ok(Self {
            engine: Arc::downgrade(engine),
            descriptors: Readiness::new(Descriptors(descriptors))?,
        })
    }

    pub async fn run(self) {
        let mut timer = pin!(sleep_until(Instant::now()));
        poll_fn(|context| {
            let (Some(engine), Ok(is_ready)) =
                (self.engine.upgrade(), self.descriptors.take_change(context))
            else {
                return Poll::Ready(());
            };
            let is_due = match engine.turn(Instant::now().into_std(), is_ready, context.waker()) {
                Next::Stop => return Poll::Ready(()),
                Next::Again => true,
                Next::Sleep(None) => false,
                Next::Sleep(Some(due)) => {
                    if timer.deadline() != due.into() {
                        timer.as_mut().reset(due.into());
                    }
                    timer.as_mut().poll(context).is_ready()
                }
            };
            // After a change, the descriptor has to be polled again to be watched.
            if is_due || is_ready {
                context.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await;
    }
}

/// A runtime that shuts down drops its tasks, and nobody must be left waiting on another.
impl Drop for Driver {
    fn drop(&mut self) {
        if let Some(engine) = self.engine.upgrade() {
            engine.shut_down();
        }
    }
}
