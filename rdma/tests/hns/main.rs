//! What is particular to hns, through the safe API on the software NIC.
#![forbid(unsafe_code)]

mod datagrams;
mod flush;
mod refusals;
mod rings;

use std::time::Duration;

use rdma::sim::Fabric;
use rdma::state::{Reset, Rts};
use rdma::transport::Rc;
use rdma::{
    Buffers, Completion, CompletionQueue, LocalAddress, ProtectionDomain, QueuePair, RecvCaps,
    SendCaps,
};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The depth of the smallest ring, which several tests go round more than once.
const RING: usize = 64;

/// One device on a fabric of its own, whose queue pairs talk to each other.
struct Host {
    local: LocalAddress,
    pd: ProtectionDomain,
    sends: CompletionQueue,
    receives: CompletionQueue,
    _fabric: Fabric,
}

type Connected = QueuePair<Rc, Rts>;

impl Host {
    fn new(options: &str) -> Result<Self> {
        let fabric = Fabric::new(1);
        let device = fabric.add(&format!("sim:hns,{options}"))?.open()?;
        Ok(Self {
            local: device.port(1)?.address()?,
            pd: device.protection_domain()?,
            sends: device.completion_queue(256)?,
            receives: device.completion_queue(256)?,
            _fabric: fabric,
        })
    }

    fn pair(&self, send: SendCaps, recv: RecvCaps) -> Result<(Connected, Connected)> {
        let builder = self
            .pd
            .queue_pair::<Rc>()
            .send(&self.sends, send)
            .recv(&self.receives, recv);
        self.connect(builder.create()?, builder.create()?)
    }

    fn connect(
        &self,
        one: QueuePair<Rc, Reset>,
        other: QueuePair<Rc, Reset>,
    ) -> Result<(Connected, Connected)> {
        let (one, other) = (one.init(&self.local)?, other.init(&self.local)?);
        let (to_one, to_other) = (one.endpoint(), other.endpoint());
        Ok((
            one.ready_to_receive(&to_other)?.ready_to_send()?,
            other.ready_to_receive(&to_one)?.ready_to_send()?,
        ))
    }

    /// `bytes` in `count` buffers of nearly equal size.
    fn split(&self, bytes: &[u8], count: usize) -> Result<Buffers> {
        let edge = |index| index * bytes.len() / count;
        (0..count)
            .map(|index| Ok(self.pd.buffer_from(&bytes[edge(index)..edge(index + 1)])?))
            .collect()
    }

    fn sent(&mut self) -> Result<Completion> {
        next(&mut self.sends)
    }

    fn received(&mut self) -> Result<Completion> {
        next(&mut self.receives)
    }

    /// The next message, once a send has succeeded too.
    fn delivered(&mut self) -> Result<Vec<u8>> {
        self.sent()?.outcome()?;
        contents(&self.received()?)
    }
}

fn next(cq: &mut CompletionQueue) -> Result<Completion> {
    Ok(cq
        .wait(Duration::from_secs(30))?
        .ok_or("no completion came")?)
}

fn contents(completion: &Completion) -> Result<Vec<u8>> {
    completion.outcome()?;
    Ok(completion
        .buffers()
        .iter()
        .flat_map(|buffer| buffer.to_vec())
        .collect())
}

/// Bytes that differ for each seed and position.
fn pattern(seed: usize, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

fn send_caps(segments: usize, inline: usize) -> SendCaps {
    SendCaps::builder()
        .segments(segments)
        .inline(inline)
        .build()
}

fn recv_caps(segments: usize) -> RecvCaps {
    RecvCaps::builder().segments(segments).build()
}
