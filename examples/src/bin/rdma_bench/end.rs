//! One end of the connection: its memory, and its counts of requests.
//!
//! All requests name the same ranges of attached memory, so nothing changes owner while the clock
//! runs.

use anyhow::{Result, ensure};
use rdma::rights::{ReadWriteAtomic, Rights};
use rdma::{Completion, CompletionQueue, Exposed, LocalAddress, RemoteSlice};
use rdma_examples::tcp::{Channel, Role};
use rdma_examples::wait;
use serde::{Serialize, de::DeserializeOwned};
use std::time::Duration;

use crate::lane::{Lane, Message, Parts};
use crate::plan::{Case, Connection, Plan};

const CACHE_LINE: usize = 64;
/// An unreliable message that has not come after this long is taken to be lost.
const STRAGGLER_TIME: Duration = Duration::from_millis(20);

/// The rights that the memory is exposed with, and how to learn its address and key.
pub type Lending<R> = (R, fn(&Exposed<R>) -> (u64, u32));

pub struct End<R: Rights> {
    pub lanes: Vec<Lane<R>>,
    pub channel: Channel,
    pub timeout: Duration,
    /// Requests of this round that have completed, on all lanes.
    pub completed: u64,
    pub received: u64,
    cq: CompletionQueue,
    sleeps: bool,
    is_reliable: bool,
    /// Data arrives at the start of this, and leaves from `outbox` onwards.
    memory: Exposed<R>,
    outbox: usize,
    remote: RemoteSlice<ReadWriteAtomic>,
    /// A copy of what is in the outbox, for inline requests.
    message: Vec<u8>,
    inline_size: usize,
    receive_size: usize,
}

fn pattern(size: usize) -> Vec<u8> {
    (1..=251).cycle().take(size).collect()
}

impl<R: Rights> End<R> {
    /// Also fits the plan's sizes to the connection.
    pub fn connect(
        plan: &mut Plan,
        local: &LocalAddress,
        mut channel: Channel,
        timeout: Duration,
        (rights, offer): Lending<R>,
    ) -> Result<Self> {
        let device = local.port().device();
        let (message, limits) = (
            local.port().attributes()?.max_message() as usize,
            device.attributes(),
        );
        let own = match plan.connection {
            Connection::Ud => [local.mtu().bytes() as usize; 3],
            Connection::Srd => [message, limits.max_srd_write(), limits.max_srd_read()],
            _ => [message; 3],
        };
        channel.send_value(&own)?;
        let peer: [usize; 3] = channel.receive_value()?;
        plan.limit_to(std::array::from_fn(|index| own[index].min(peer[index])))?;

        let outbox = plan.largest().next_multiple_of(CACHE_LINE);
        let pd = device.protection_domain()?;
        let memory = pd.buffer(2 * outbox)?.expose(rights)?;
        let cq = device.completion_queue(plan.queue_pairs * (plan.tx_depth + plan.rx_depth))?;
        let parts = Parts {
            plan,
            local,
            pd: &pd,
            cq: &cq,
            memory: &memory,
            timeout,
        };
        let lanes = (0..plan.queue_pairs as u64).map(|token| parts.connect(token, &mut channel));
        let lanes = lanes.collect::<Result<Vec<_>>>()?;
        channel.send_value(&offer(&memory))?;
        let (address, key) = channel.receive_value()?;
        Ok(Self {
            inline_size: lanes[0].max_inline().min(plan.inline_size as usize),
            remote: RemoteSlice::from_parts(address, memory.len() as u64, key)?,
            lanes,
            channel,
            timeout,
            completed: 0,
            received: 0,
            cq,
            sleeps: plan.events,
            is_reliable: plan.is_reliable(),
            memory,
            outbox,
            message: Vec::new(),
            receive_size: outbox,
        })
    }

    pub fn is_client(&self) -> bool {
        self.channel.role == Role::Client
    }

    /// Readies the memory for a round in which `receives` messages will come on each of the first
    /// `lanes`, and waits for the peer.
    pub fn begin(&mut self, case: Case, lanes: usize, receives: u64) -> Result<()> {
        (self.completed, self.received) = (0, 0);
        self.message = pattern(case.size);
        self.memory
            .copy_in(0, &vec![0; case.size.max(size_of::<u64>())])?;
        self.memory.copy_in(self.outbox, &self.message)?;
        // A lost message leaves its receive for a later round, so there all are of the largest size.
        if self.is_reliable {
            self.receive_size = case.size;
        }
        for lane in &mut self.lanes[..lanes] {
            (lane.posted, lane.completed) = (0, 0);
            lane.receives_to_post = receives;
            lane.post_receives(self.receive_size)?;
        }
        self.exchange(())
    }

    /// Returns once the peer has called this too, with its value.
    pub fn exchange<T: Serialize + DeserializeOwned>(&mut self, own: T) -> Result<T> {
        self.channel.send_value(&own)?;
        self.channel.receive_value()
    }

    /// As [`exchange`](Self::exchange), with a peer that may still be sending, for however long.
    pub fn finish<T: Serialize + DeserializeOwned>(&mut self, own: T, receives: u64) -> Result<T> {
        self.channel.send_value(&own)?;
        if self.is_reliable {
            self.complete_until(|end| end.received == receives)?;
        }
        while self.received < receives {
            match self.cq.wait(STRAGGLER_TIME)? {
                Some(completion) => drop(self.count(completion)?),
                None if self.channel.has_news()? => break,
                None => {}
            }
        }
        // One-sided requests pass unseen.
        self.channel.wait_for_peer()?;
        self.channel.receive_value()
    }

    /// Posts `count` requests on a lane with one doorbell. `is_signaled` is given how many the lane
    /// has by then.
    #[inline]
    pub fn post(
        &mut self,
        lane: usize,
        case: Case,
        count: u64,
        is_signaled: impl Fn(u64) -> bool,
    ) -> Result<()> {
        let message = Message {
            case,
            outbox: self.outbox,
            remote: self.remote,
            inline: Some(&self.message[..]).filter(|_| case.size <= self.inline_size),
        };
        self.lanes[lane].post(&message, count, is_signaled)
    }

    /// Takes a completion. If it is of a request, this gives that request's lane.
    #[inline]
    pub fn complete_one(&mut self) -> Result<Option<usize>> {
        let completion = wait::completion(&mut self.cq, self.sleeps, self.timeout)?;
        self.count(completion)
    }

    #[inline]
    fn count(&mut self, completion: Completion) -> Result<Option<usize>> {
        completion.outcome()?;
        let lane = completion.token() as usize;
        if completion.is_receive() {
            self.received += 1;
            self.lanes[lane].post_receives(self.receive_size)?;
            return Ok(None);
        }
        self.completed += 1;
        self.lanes[lane].completed += 1;
        Ok(Some(lane))
    }

    /// Takes completions until `is_done`.
    #[inline]
    pub fn complete_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        while !is_done(self) {
            self.complete_one()?;
        }
        Ok(())
    }

    /// Sets the last byte of the next message. No request may be outstanding.
    pub fn set_mark(&mut self, mark: u8) -> Result<()> {
        let last = self.message.len() - 1;
        self.message[last] = mark;
        Ok(self.memory.copy_in(self.outbox + last, &[mark])?)
    }

    /// A WRITE gives its target no completion, so this watches the last byte.
    pub fn wait_for_mark(&self, mark: u8) -> Result<()> {
        let (last, mut byte) = (self.message.len() - 1, [0]);
        wait::spin(self.timeout, || {
            self.memory.copy_out(last, &mut byte).ok()?;
            (byte == [mark]).then_some(())
        })
    }

    /// Both ends send the same message, so that is what must have arrived.
    pub fn check_inbox(&self) -> Result<()> {
        let mut inbox = vec![0; self.message.len()];
        self.memory.copy_out(0, &mut inbox)?;
        ensure!(
            inbox == self.message,
            "the data that arrived is not the data that was sent"
        );
        Ok(())
    }

    pub fn check_counter(&self, expected: u64) -> Result<()> {
        let counter = self.memory.load_u64(0)?;
        ensure!(
            counter == expected,
            "{expected} additions of 1 came to {counter}"
        );
        Ok(())
    }
}
