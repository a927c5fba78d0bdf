//! One of an end's devices.

use anyhow::Result;
use rdma::{
    CompletionQueue, Pool, Port, ProtectionDomain, QueuePair, RecvCaps, Registrar, SendCaps,
};
use rdma::{state::Reset, transport::Transport};
use std::{panic::resume_unwind, thread};

use crate::protocol::{MAX_BATCH, MAX_MESSAGE, RAILS};

pub struct Rail {
    pub port: Port,
    pub pd: ProtectionDomain,
}

/// What one connection works with, apart from its queue pair.
pub struct Queues {
    pub cq: CompletionQueue,
    pub messages: Pool,
}

impl Rail {
    pub fn new(port: &Port) -> Result<Self> {
        let pd = port.device().protection_domain()?;
        Ok(Self {
            port: port.clone(),
            pd,
        })
    }

    pub fn queues<T: Transport>(&self, receives: usize) -> Result<(QueuePair<T, Reset>, Queues)> {
        let cq = self.pd.device().completion_queue(MAX_BATCH + receives)?;
        let builder = self
            .pd
            .queue_pair()
            .send(&cq, SendCaps::builder().depth(MAX_BATCH).build());
        let qp = builder
            .recv(&cq, RecvCaps::builder().depth(receives).build())
            .create()?;
        let messages = self.pd.pool(1, MAX_MESSAGE)?;
        Ok((qp, Queues { cq, messages }))
    }
}

/// Registers one piece of memory on every rail's device.
pub fn memory_on([first, second]: &[Rail; RAILS]) -> Registrar {
    first.pd.memory().also_in(&second.pd)
}

/// Runs `work` with each rail's number and item, on a thread of its own.
pub fn on_every_rail<I: Send, O: Send>(
    items: Vec<I>,
    work: impl Fn(usize, I) -> Result<O> + Sync,
) -> Result<Vec<O>> {
    thread::scope(|scope| {
        let (work, items) = (&work, items.into_iter().enumerate());
        let threads: Vec<_> = items
            .map(|(rail, item)| scope.spawn(move || work(rail, item)))
            .collect();
        let ended = threads.into_iter().map(|thread| thread.join());
        ended
            .map(|ended| ended.unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    })
}
