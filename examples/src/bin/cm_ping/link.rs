//! A connection that does one thing at a time.

use crate::options::Options;
use anyhow::{Result, anyhow};
use rdma::state::{Reset, Rts};
use rdma::transport::Rc;
use rdma::{
    Buffer, CompletionQueue, Device, Failure, Outcome, ProtectionDomain, QueuePair, RecvCaps,
    Request, SendCaps, SendRequest, cm,
};
use rdma_examples::wait;
use std::{fmt, thread, time::Duration};

/// Every message has this length.
pub const MESSAGE_BYTES: usize = 16;
const DEPTH: usize = 16;

pub struct Resources {
    pd: ProtectionDomain,
    cq: CompletionQueue,
}

impl Resources {
    pub fn open(device: &str) -> Result<Self> {
        let device = Device::open(device)?;
        let (pd, cq) = (
            device.protection_domain()?,
            device.completion_queue(4 * DEPTH)?,
        );
        Ok(Self { pd, cq })
    }

    pub fn queue_pair(&self) -> Result<QueuePair<Rc, Reset>> {
        let builder = self.pd.queue_pair::<Rc>();
        Ok(builder
            .send(&self.cq, SendCaps::builder().depth(DEPTH).build())
            .recv(&self.cq, RecvCaps::builder().depth(DEPTH).build())
            .create()?)
    }

    pub fn message_buffer(&self) -> Result<Buffer> {
        Ok(self.pd.buffer(MESSAGE_BYTES)?)
    }
}

/// The error for a peer that has disconnected.
#[derive(Debug)]
pub struct PeerLeft;

impl fmt::Display for PeerLeft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the peer disconnected in the middle of a ping (see its output; a server's -S must be at least its client's)")
    }
}

pub struct Link {
    qp: QueuePair<Rc, Rts>,
    resources: Resources,
    peer: cm::Peer,
    timeout: Duration,
}

impl Link {
    pub fn new(
        resources: Resources,
        qp: QueuePair<Rc, Rts>,
        peer: &cm::Peer,
        options: &Options,
    ) -> Self {
        // The abort flushes the posted receive, which ends a wait for completions.
        let (watched, handle) = (peer.clone(), qp.abort_handle());
        thread::spawn(move || {
            let _ = watched.wait_until_gone(Duration::MAX);
            handle.abort()
        });
        Self {
            qp,
            resources,
            peer: peer.clone(),
            timeout: options.timeout,
        }
    }

    pub fn buffer(&self, size: usize) -> Result<Buffer> {
        Ok(self.resources.pd.buffer(size)?)
    }

    pub fn send(&mut self, message: [u8; MESSAGE_BYTES]) -> Result<()> {
        Ok(self.qp.post(SendRequest::new(&message[..]))?)
    }

    pub fn receive(&mut self) -> Result<[u8; MESSAGE_BYTES]> {
        let buffer = self.next(|outcome| matches!(outcome, Outcome::Received { .. }))?;
        let message = buffer[..].try_into().map_err(|_| not_rping())?;
        self.qp.post_recv(buffer, 0)?;
        Ok(message)
    }

    /// Runs a READ or a WRITE, and gives its buffer back.
    pub fn transfer(&mut self, request: impl Request<Rc>) -> Result<Buffer> {
        self.qp.post(request)?;
        self.next(|outcome| matches!(outcome, Outcome::Read | Outcome::Written))
    }

    fn next(&mut self, is_expected: impl Fn(Outcome) -> bool) -> Result<Buffer> {
        loop {
            let completion = wait::completion(&mut self.resources.cq, true, self.timeout)?;
            match completion.outcome() {
                Ok(Outcome::Sent) => {}
                Ok(outcome) if is_expected(outcome) => {
                    return completion.into_buffer().ok_or_else(not_rping);
                }
                Ok(_) => return Err(not_rping()),
                Err(failure) => return Err(self.explain(failure)),
            }
        }
    }

    fn explain(&self, failure: Failure) -> anyhow::Error {
        match self.peer.wait_until_gone(Duration::ZERO) {
            Ok(true) => anyhow!(PeerLeft),
            Ok(false) => failure.into(),
            Err(error) => error.into(),
        }
    }
}

fn not_rping() -> anyhow::Error {
    anyhow!("the peer does not follow rping's protocol (check the port)")
}
