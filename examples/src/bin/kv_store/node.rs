//! What all of one end's connections share: a reactor, a shared receive queue and two pools.

use anyhow::Result;
use rdma::state::{Init, OwnSq, SharedRq};
use rdma::tokio::Reactor;
use rdma::transport::Rc;
use rdma::{Buffer, Pool, Port, ProtectionDomain, QueuePair, QueuePairBuilder, RecvCaps, SendCaps};
use std::net::SocketAddr;

use crate::protocol::{MAX_MESSAGE, MAX_VALUE};

/// A WRITE, and the reply behind it.
const SEND_DEPTH: usize = 2;
const RECEIVES: usize = 256;
const LARGE_VALUES: usize = 16;
/// A client has one request unanswered. The second lets its next be sent with no wait for credit.
const MAX_UNREAD: usize = 2;

pub struct Node {
    pub reactor: Reactor,
    pub pools: Pools,
    pub port: Port,
    pub queues: QueuePairBuilder<Rc, OwnSq, SharedRq>,
}

#[derive(Clone)]
pub struct Pools {
    pd: ProtectionDomain,
    incoming: Pool,
    pub values: Pool,
}

impl Node {
    pub fn new(port: Port, connections: u32) -> Result<Self> {
        let (pd, connections) = (port.device().protection_domain()?, connections as usize);
        let pools = Pools {
            // Each connection reserves one buffer.
            incoming: pd.pool(connections + RECEIVES, MAX_MESSAGE)?,
            values: pd.pool(LARGE_VALUES, MAX_VALUE)?,
            pd: pd.clone(),
        };
        let cq = (port.device()).completion_queue(RECEIVES + connections * SEND_DEPTH)?;
        let srq = pd.shared_receive_queue(RecvCaps::builder().depth(RECEIVES).build())?;
        let caps = SendCaps::builder().depth(SEND_DEPTH).build();
        let queues = pd.queue_pair().send(&cq, caps).shared_recv(&cq, &srq);
        Ok(Self {
            reactor: Reactor::with_shared_queue(cq, &pools.incoming, srq, MAX_UNREAD)?,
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
    /// An empty buffer for the server. Requests to clients that have stopped answering can hold
    /// the whole pool for seconds, so it waits for the pool only when it cannot register another.
    pub async fn value(&self, length: usize) -> Buffer {
        let at_once = self.values.take().or_else(|| self.pd.buffer(length).ok());
        let mut buffer = match at_once {
            Some(buffer) => buffer,
            None => self.values.take_async().await,
        };
        buffer.clear();
        buffer
    }

    pub fn buffers_in_use(&self) -> usize {
        let pools = [&self.incoming, &self.values];
        pools
            .iter()
            .map(|pool| pool.count() - pool.available())
            .sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_request_does_not_wait_for_buffers_that_stopped_clients_hold() {
        let node = Node::new(rdma::Device::open("sim:mlx5").unwrap().port(1).unwrap(), 1).unwrap();
        let _held: Vec<_> = std::iter::from_fn(|| node.pools.values.take()).collect();
        tokio::select! {
            biased;
            buffer = node.pools.value(1000) => assert!(buffer.is_empty() && buffer.capacity() >= 1000),
            () = async {} => panic!("it waits"),
        }
    }
}
