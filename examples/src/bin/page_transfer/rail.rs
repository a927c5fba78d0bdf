//! One of an end's devices.

use anyhow::Result;
use rdma::{
    CompletionQueue, Pool, Port, ProtectionDomain, QueuePair, RecvCaps, Registrar, SendCaps,
};
use rdma::{state::Reset, transport::Rc};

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

    pub fn queues(&self) -> Result<(QueuePair<Rc, Reset>, Queues)> {
        let cq = self.pd.device().completion_queue(MAX_BATCH + 1)?;
        let builder = self
            .pd
            .queue_pair()
            .send(&cq, SendCaps::builder().depth(MAX_BATCH).build());
        let qp = builder
            .recv(&cq, RecvCaps::builder().depth(1).build())
            .create()?;
        let messages = self.pd.pool(1, MAX_MESSAGE)?;
        Ok((qp, Queues { cq, messages }))
    }
}

/// Registers one piece of memory on every rail's device.
pub fn memory_on([first, second]: &[Rail; RAILS]) -> Registrar {
    first.pd.memory().also_in(&second.pd)
}
