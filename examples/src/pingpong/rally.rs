//! The loop that bounces messages.
//!
//! A buffer goes round and round, and always has one owner. It is posted as a receive, comes back
//! holding a message, is posted as the answer, comes back when that has been sent, and is posted as
//! a receive again.

use anyhow::{Context, Result};
use rdma::{Buffer, Completion, PostError, QueuePair, SendRequest};
use rdma::{state::Rts, transport::Connected};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Session;
use super::pattern::{self, Checker};
use crate::{tcp::Role, wait};

/// Overwrites a checked message, so that it cannot pass for the next.
const STALE: u8 = 0xff;

/// An end's connected queue pairs. A lane is the position of one among them.
pub trait Link {
    fn send(&mut self, lane: usize, message: Buffer) -> Result<(), PostError>;

    fn receive_into(&mut self, buffer: Buffer) -> Result<(), PostError>;

    fn lane_of(&self, _: &Completion) -> usize {
        0
    }
}

impl<T: Connected> Link for QueuePair<T, Rts> {
    fn send(&mut self, _: usize, message: Buffer) -> Result<(), PostError> {
        self.post(SendRequest::new(message))
    }

    fn receive_into(&mut self, buffer: Buffer) -> Result<(), PostError> {
        self.post_recv(buffer, 0)
    }
}

/// The answer to a message can arrive before that message's own completion. The next message then
/// waits here.
#[derive(Default)]
struct Lane {
    is_sending: bool,
    waiting: VecDeque<Buffer>,
}

impl Lane {
    fn send_if_free(&mut self, link: &mut impl Link, lane: usize) -> Result<()> {
        if !self.is_sending
            && let Some(message) = self.waiting.pop_front()
        {
            link.send(lane, message)?;
            self.is_sending = true;
        }
        Ok(())
    }
}

/// Makes the round trips, and says how long they took.
pub(super) fn play(mut link: impl Link, session: Session) -> Result<Duration> {
    let (role, first_messages) = (session.channel.role, session.first_messages());
    let mut resources = session.resources;
    let options = resources.options;
    let mut lanes: Vec<_> = (0..resources.shape.queue_pairs)
        .map(|_| Lane::default())
        .collect();
    let mut checker = options.chk.then(|| match role {
        Role::Client => Checker::for_client(options.size),
        Role::Server => Checker::for_server(options.size),
    });
    for lane in &mut lanes[..first_messages] {
        let mut message = resources.pool.take().context("the pool is empty")?;
        message.extend_from_slice(&pattern::message(options.size))?;
        lane.waiting.push_back(message);
    }
    // With fewer messages than lanes, the client has the lanes take turns.
    let mut resting: VecDeque<_> = (first_messages..lanes.len()).collect();

    let start = Instant::now();
    for (number, lane) in lanes.iter_mut().enumerate() {
        lane.send_if_free(&mut link, number)?;
    }
    let (mut queued, mut sent, mut received) = (first_messages as u64, 0, 0);
    while sent < options.iters || received < options.iters {
        let progress = || format!("after {sent} sends and {received} receives");
        let completion =
            wait::completion(&mut resources.cq, options.events, options.meeting.timeout)
                .with_context(progress)?;
        completion.outcome().with_context(|| {
            format!(
                "a message failed {} (check that both ends have the same options)",
                progress()
            )
        })?;
        let (mut lane, is_receive) = (link.lane_of(&completion), completion.is_receive());
        let mut buffer = completion
            .into_buffer()
            .context("a completion has no buffer")?;

        if is_receive {
            received += 1;
            if let Some(checker) = &mut checker {
                checker.check(&buffer)?;
            }
            if role == Role::Client {
                resting.push_back(lane);
                lane = resting.pop_front().unwrap_or(lane);
            }
        } else {
            sent += 1;
            lanes[lane].is_sending = false;
        }
        if is_receive && queued < options.iters {
            queued += 1;
            lanes[lane].waiting.push_back(buffer);
        } else {
            if options.chk {
                buffer.fill(STALE);
            }
            link.receive_into(buffer)?;
        }
        lanes[lane].send_if_free(&mut link, lane)?;
    }
    Ok(start.elapsed())
}
