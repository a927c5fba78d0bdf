//! A paused software device, which works only between measured regions.

use rdma::sim::Fabric;
use rdma::state::{OwnRq, OwnSq, Receives, Reset, Rts};
use rdma::transport::{Rc, Transport};
use rdma::*;

pub const DEPTH: usize = 64;
pub const SLOT: usize = 64;

pub struct Host {
    pub fabric: Fabric,
    pub pd: ProtectionDomain,
    pub local: LocalAddress,
}

impl Host {
    pub fn new(name: &str) -> Self {
        let fabric = Fabric::new(1);
        fabric.pause();
        let device = fabric.add(name).unwrap().open().unwrap();
        Self {
            fabric,
            pd: device.protection_domain().unwrap(),
            local: device.port(1).unwrap().address().unwrap(),
        }
    }

    pub fn cq(&self, entries: usize) -> CompletionQueue {
        self.pd.device().completion_queue(entries).unwrap()
    }

    pub fn builder<T: Transport>(
        &self,
        cq: &CompletionQueue,
        depth: usize,
    ) -> QueuePairBuilder<T, OwnSq, OwnRq> {
        self.pd
            .queue_pair()
            .send(cq, SendCaps::builder().depth(depth).build())
            .recv(cq, RecvCaps::builder().depth(depth).build())
    }

    pub fn join<R: Receives>(
        &self,
        a: QueuePair<Rc, Reset>,
        b: QueuePair<Rc, Reset, R>,
    ) -> (QueuePair<Rc, Rts>, QueuePair<Rc, Rts, R>) {
        let (a, b) = (a.init(&self.local).unwrap(), b.init(&self.local).unwrap());
        let (to_a, to_b) = (a.endpoint(), b.endpoint());
        (
            a.ready_to_receive(&to_b).unwrap().ready_to_send().unwrap(),
            b.ready_to_receive(&to_a).unwrap().ready_to_send().unwrap(),
        )
    }

    /// `DEPTH` buffers of `length` bytes.
    pub fn buffers(&self, length: usize) -> Vec<Buffer> {
        let pool = self.pd.pool(DEPTH, SLOT).unwrap();
        let mut buffers: Vec<_> = std::iter::from_fn(|| pool.take()).collect();
        buffers
            .iter_mut()
            .for_each(|buffer| buffer.set_len(length).unwrap());
        buffers
    }
}
