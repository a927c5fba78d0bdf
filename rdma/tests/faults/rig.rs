//! Two devices on a paused fabric, and a connection between them.

use std::time::Duration;

pub use crate::common::pattern;
use rdma::sim::{Fabric, Faults, Node};
use rdma::state::{Init, Rts};
use rdma::transport::{Connected, Rc, Transport};
use rdma::{
    Cause, Completion, CompletionQueue, Device, Event, ProtectionDomain, QueuePair, RecvCaps,
    Retries, SendCaps,
};

pub const DEPTH: usize = 64;
/// Longer than all retries together.
pub const AGES: Duration = Duration::from_secs(600);

pub struct Host {
    pub node: Node,
    pub device: Device,
    pub pd: ProtectionDomain,
    pub cq: CompletionQueue,
}

impl Host {
    pub fn new(fabric: &Fabric, name: &str) -> Self {
        let node = fabric.add(name).unwrap();
        let device = node.open().unwrap();
        let (pd, cq) = (
            device.protection_domain().unwrap(),
            device.completion_queue(4096).unwrap(),
        );
        Self {
            node,
            device,
            pd,
            cq,
        }
    }

    pub fn queue_pair<T: Transport>(&self) -> QueuePair<T, Init> {
        let sends = SendCaps::builder().depth(DEPTH).build();
        let receives = RecvCaps::builder().depth(DEPTH).build();
        let qp = self
            .pd
            .queue_pair()
            .send(&self.cq, sends)
            .recv(&self.cq, receives);
        let local = self.device.port(1).unwrap().address().unwrap();
        let mut qp = qp.create().unwrap().init(&local).unwrap();
        // Every run crosses the point where sequence numbers wrap.
        qp.set_psn((1 << 24) - 20).unwrap();
        qp
    }

    pub fn completions(&mut self) -> Vec<Completion> {
        self.cq.poll().collect()
    }

    /// Each waiting completion's token, and its cause if it failed.
    pub fn results(&mut self) -> Vec<(u64, Option<Cause>)> {
        let result = |done: Completion| {
            (
                done.token(),
                done.outcome().err().map(|failure| failure.cause()),
            )
        };
        self.cq.poll().map(result).collect()
    }

    /// The same for a queue pair that has failed: hns flushes only once its failure has been polled.
    pub fn settled_results(&mut self, fabric: &Fabric) -> Vec<(u64, Option<Cause>)> {
        let first = self.results();
        fabric.run_until_idle();
        [first, self.results()].concat()
    }

    pub fn events(&self) -> Vec<Event> {
        std::iter::from_fn(|| self.device.poll_event()).collect()
    }
}

pub struct Rig {
    pub fabric: Fabric,
    pub client: Host,
    pub server: Host,
}

impl Rig {
    pub fn new(name: &str, seed: u64) -> Self {
        eprintln!("on {name}, with seed {seed}");
        let fabric = Fabric::new(seed);
        fabric.pause();
        let (client, server) = (Host::new(&fabric, name), Host::new(&fabric, name));
        Self {
            fabric,
            client,
            server,
        }
    }

    /// The client's end and the server's. They wait for receives for as long as it takes.
    pub fn connect(&self) -> [QueuePair<Rc, Rts>; 2] {
        let retries = Retries::builder()
            .ack_timeout(Duration::from_millis(2))
            .rnr_retries(None)
            .rnr_delay(Duration::from_millis(1))
            .build();
        self.pair()
            .map(|qp| qp.ready_to_send_with(retries).unwrap())
    }

    pub fn pair<T: Connected>(&self) -> [QueuePair<T, rdma::state::Rtr>; 2] {
        let (client, server) = (self.client.queue_pair::<T>(), self.server.queue_pair::<T>());
        let peers = (server.endpoint(), client.endpoint());
        [
            client.ready_to_receive(&peers.0).unwrap(),
            server.ready_to_receive(&peers.1).unwrap(),
        ]
    }

    /// 5% of packets lost, 5% duplicated and 5% reordered.
    pub fn spoil(&self) {
        let faults = Faults::builder()
            .loss(0.05)
            .duplication(0.05)
            .reordering(0.05);
        self.fabric.set_faults(faults.build()).unwrap();
    }
}

pub fn on_every_variant(test: impl Fn(Rig)) {
    for (seed, name) in (0..).zip(rdma::sim::variants()) {
        test(Rig::new(name, seed));
    }
}
