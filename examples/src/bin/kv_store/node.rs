//! What all of one end's connections share: a reactor, a shared receive queue and three pools.

use anyhow::Result;
use rdma::state::{Init, OwnSq, SharedRq};
use rdma::tokio::Reactor;
use rdma::transport::Rc;
use rdma::{Pool, Port, QueuePair, QueuePairBuilder, RecvCaps, Retries, SendCaps};
use std::{net::SocketAddr, time::Duration};

use crate::protocol::{MAX_MESSAGE, MAX_VALUE};

/// A WRITE, and the reply behind it.
const SEND_DEPTH: usize = 2;
const RECEIVES: usize = 256;
const LARGE_VALUES: usize = 16;

pub struct Node {
    pub reactor: Reactor,
    pub pools: Pools,
    port: Port,
    queues: QueuePairBuilder<Rc, OwnSq, SharedRq>,
}

/// Their sizes do not depend on the number of connections: whoever finds one empty waits.
#[derive(Clone)]
pub struct Pools {
    incoming: Pool,
    pub outgoing: Pool,
    pub values: Pool,
}

impl Node {
    pub fn new(port: Port, connections: u32) -> Result<Self> {
        let pd = port.device().protection_domain()?;
        let pools = Pools {
            incoming: pd.pool(2 * RECEIVES, MAX_MESSAGE)?,
            outgoing: pd.pool(RECEIVES, MAX_MESSAGE)?,
            values: pd.pool(LARGE_VALUES, MAX_VALUE)?,
        };
        let cq = port
            .device()
            .completion_queue(RECEIVES + connections as usize * SEND_DEPTH)?;
        let srq = pd.shared_receive_queue(RecvCaps::builder().depth(RECEIVES).build())?;
        let caps = SendCaps::builder().depth(SEND_DEPTH).build();
        let queues = pd.queue_pair().send(&cq, caps).shared_recv(&cq, &srq);
        Ok(Self {
            // A peer that sends a second request before the first is read loses its connection.
            reactor: Reactor::with_shared_queue(cq, &pools.incoming, srq, 1)?,
            pools,
            port,
            queues,
        })
    }

    /// `establish` would choose a port by itself, but here the user has named one.
    pub fn queue_pair(&self, peer: SocketAddr) -> rdma::Result<QueuePair<Rc, Init, SharedRq>> {
        Ok(self.queues.create()?.init(&self.port.toward(peer.ip())?)?)
    }
}

impl Pools {
    pub fn buffers_in_use(&self) -> usize {
        let pools = [&self.incoming, &self.outgoing, &self.values];
        pools
            .iter()
            .map(|pool| pool.count() - pool.available())
            .sum()
    }
}

/// More connections can send at once than the shared queue holds, and then they wait their turn.
pub fn retries() -> Retries {
    let patience = Duration::from_secs(1);
    Retries::builder()
        .rnr_retries(None)
        .ack_timeout(patience)
        .build()
}
