//! One end of the connection: its memory, and its counts of requests.
//!
//! All requests name the same ranges of attached memory, so nothing changes owner while the clock
//! runs.

use anyhow::{Result, ensure};
use rdma::rights::ReadWriteAtomic;
use rdma::{AtomicRequest, ReadRequest, RecvCaps, SendCaps, SendRequest, WriteRequest};
use rdma::{Attached, CompletionQueue, Exposed, LocalAddress, QueuePair, RemoteSlice};
use rdma::{state::Rts, transport::Rc};
use rdma_examples::tcp::{Channel, Role};
use rdma_examples::wait;
use std::time::Duration;

use crate::plan::{Case, Operation, Plan};

type Memory = Exposed<ReadWriteAtomic>;
const CACHE_LINE: usize = 64;

pub struct End {
    pub qp: QueuePair<Rc, Rts>,
    pub channel: Channel,
    pub timeout: Duration,
    /// Requests of this case that have been posted, and that have completed.
    pub posted: u64,
    pub completed: u64,
    pub received: u64,
    cq: CompletionQueue,
    sleeps: bool,
    /// Data arrives at the start of this, and leaves from `outbox` onwards.
    memory: Memory,
    outbox: usize,
    attached: Attached<Memory>,
    remote: RemoteSlice<ReadWriteAtomic>,
    /// A copy of what is in the outbox, for inline requests.
    message: Vec<u8>,
    inline_size: usize,
    receives_to_post: u64,
}

fn pattern(size: usize) -> Vec<u8> {
    (1..=251).cycle().take(size).collect()
}

impl End {
    pub fn connect(
        plan: &Plan,
        local: &LocalAddress,
        mut channel: Channel,
        timeout: Duration,
    ) -> Result<Self> {
        let device = local.port().device();
        let largest = plan.cases().iter().map(|case| case.size).max().unwrap_or(1);
        let longest = local.port().attributes()?.max_message();
        ensure!(
            largest <= longest as usize,
            "the port's longest message is {longest} bytes (lower -s)"
        );
        let outbox = largest.next_multiple_of(CACHE_LINE);
        let pd = device.protection_domain()?;
        let memory = pd.buffer(2 * outbox)?.expose(ReadWriteAtomic)?;
        let cq = device.completion_queue(plan.tx_depth + plan.rx_depth)?;
        let send_caps = SendCaps::builder()
            .depth(plan.tx_depth)
            .inline(plan.inline_size as usize)
            .build();
        let recv_caps = RecvCaps::builder().depth(plan.rx_depth).build();
        let builder = pd
            .queue_pair::<Rc>()
            .send(&cq, send_caps)
            .recv(&cq, recv_caps);
        let mut qp = builder.create()?.init(local)?;
        let attached = qp.attach(&memory)?;

        channel.send_value(&(qp.endpoint().to_bytes(), memory.remote().to_bytes()))?;
        let (peer, remote): (Vec<u8>, Vec<u8>) = channel.receive_value()?;
        let peer = qp.decode_peer(&peer)?;
        let qp = qp.ready_to_receive(&peer)?.ready_to_send()?;
        Ok(Self {
            inline_size: qp.max_inline().min(plan.inline_size as usize),
            qp,
            channel,
            timeout,
            posted: 0,
            completed: 0,
            received: 0,
            cq,
            sleeps: plan.events,
            memory,
            outbox,
            attached,
            remote: RemoteSlice::from_bytes(&remote)?,
            message: Vec::new(),
            receives_to_post: 0,
        })
    }

    pub fn is_client(&self) -> bool {
        self.channel.role == Role::Client
    }

    /// Readies the memory for a case in which `receives` messages will come, and waits for the peer.
    pub fn begin(&mut self, case: Case, receives: u64) -> Result<()> {
        (self.posted, self.completed, self.received) = (0, 0, 0);
        self.message = pattern(case.size);
        self.memory.copy_in(0, &vec![0; case.size])?;
        self.memory.copy_in(self.outbox, &self.message)?;
        self.receives_to_post = receives;
        self.post_receives()?;
        self.meet()
    }

    /// Returns once the peer has called this too.
    pub fn meet(&mut self) -> Result<()> {
        self.channel.send_value(&())?;
        self.channel.receive_value()
    }

    fn post_receives(&mut self) -> Result<()> {
        while self.receives_to_post > 0 && self.qp.recv_room() > 0 {
            self.qp
                .post_recv(self.attached.range(0, self.message.len())?, 0)?;
            self.receives_to_post -= 1;
        }
        Ok(())
    }

    /// Posts `count` requests with one doorbell. `is_signaled` is given how many there are by then.
    #[inline]
    pub fn post(
        &mut self,
        case: Case,
        count: u64,
        is_signaled: impl Fn(u64) -> bool,
    ) -> Result<()> {
        let Case {
            operation, size, ..
        } = case;
        let (inbox, outbox) = (
            self.attached.range(0, size)?,
            self.attached.range(self.outbox, size)?,
        );
        let theirs = self.remote.slice(
            if operation == Operation::Read {
                self.outbox
            } else {
                0
            },
            size,
        )?;
        let inline = Some(&self.message[..]).filter(|_| size <= self.inline_size);
        let mut batch = self.qp.batch();
        for _ in 0..count {
            self.posted += 1;
            let on = is_signaled(self.posted);
            match (operation, inline) {
                (Operation::Send, Some(bytes)) => batch.post(SendRequest::new(bytes).signaled(on)),
                (Operation::Send, None) => batch.post(SendRequest::new(outbox).signaled(on)),
                (Operation::Write, Some(bytes)) => {
                    batch.post(WriteRequest::new(bytes, theirs).signaled(on))
                }
                (Operation::Write, None) => {
                    batch.post(WriteRequest::new(outbox, theirs).signaled(on))
                }
                (Operation::Read, _) => batch.post(ReadRequest::new(inbox, theirs).signaled(on)),
                (Operation::Atomic, _) => {
                    batch.post(AtomicRequest::fetch_add(inbox, theirs, 1).signaled(on))
                }
            }?;
        }
        batch.submit();
        Ok(())
    }

    /// Takes completions until `is_done`.
    #[inline]
    pub fn complete_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        while !is_done(self) {
            let completion = wait::completion(&mut self.cq, self.sleeps, self.timeout)?;
            completion.outcome()?;
            if completion.is_receive() {
                self.received += 1;
                self.post_receives()?;
            } else {
                self.completed += 1;
            }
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
