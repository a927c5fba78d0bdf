//! Two machines with a reactor each.

use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use rdma::sim::{Fabric, Node};
use rdma::state::{OwnRq, OwnSq, Receives, Reset, SharedRq};
use rdma::tokio::{Connection, Listener, Reactor, connect_timeout};
use rdma::transport::{Connected, Rc};
use rdma::{
    Buffer, Device, Pool, ProtectionDomain, QueuePair, QueuePairBuilder, RecvCaps, SendCaps,
    SharedReceiveQueueHandle,
};

use crate::common::PATIENCE;

pub const DEPTH: u32 = 4;
pub const POOL: usize = 64;
pub const MAX_UNREAD: usize = 8;

pub struct Machine {
    pub device: Device,
    pub pd: ProtectionDomain,
    pub reactor: Reactor,
    /// The reactor's.
    pub receives: Pool,
    pub sends: Pool,
    srq: SharedReceiveQueueHandle<Rc>,
}

impl Machine {
    pub fn new(device: Device) -> Self {
        let pd = device.protection_domain().unwrap();
        let (receives, sends) = (pd.pool(POOL, 64).unwrap(), pd.pool(POOL, 64).unwrap());
        let srq = pd
            .shared_receive_queue(RecvCaps::builder().depth(16).build())
            .unwrap();
        let (cq, handle) = (device.completion_queue(512).unwrap(), srq.handle());
        Self {
            reactor: Reactor::with_shared_queue(cq, &receives, srq, MAX_UNREAD).unwrap(),
            srq: handle,
            device,
            pd,
            receives,
            sends,
        }
    }

    fn sender<T: Connected>(&self) -> QueuePairBuilder<T, OwnSq> {
        let caps = SendCaps::builder().depth(DEPTH as usize).build();
        self.pd.queue_pair().send(&self.reactor, caps)
    }

    pub fn own<T: Connected>(&self) -> QueuePair<T, Reset, OwnRq> {
        let caps = RecvCaps::builder().depth(DEPTH as usize).build();
        self.sender().recv(&self.reactor, caps).create().unwrap()
    }

    pub fn shared(&self) -> QueuePair<Rc, Reset, SharedRq> {
        let builder = self.sender().shared_recv(&self.reactor, &self.srq);
        builder.create().unwrap()
    }

    pub fn numbered(&self, number: u32) -> Buffer {
        let mut buffer = self.sends.take().unwrap();
        buffer.extend_from_slice(&number.to_be_bytes()).unwrap();
        buffer
    }

    /// Stops the reactor, whose connections must be gone, and waits for every buffer.
    pub async fn assert_all_return(self) {
        let pools = [self.receives.clone(), self.sends.clone()];
        drop(self);
        eventually(|| pools.iter().all(|pool| pool.available() == POOL)).await;
    }
}

/// On the device that `RDMA_TEST_DEVICE` names, or else on software devices.
pub fn machines() -> [Machine; 2] {
    match std::env::var("RDMA_TEST_DEVICE") {
        Ok(name) => [(); 2].map(|()| Machine::new(Device::open(&name).unwrap())),
        Err(_) => simulated(["sim:mlx5", "sim:hns"]).2,
    }
}

pub fn simulated(names: [&str; 2]) -> (Fabric, [Node; 2], [Machine; 2]) {
    let fabric = Fabric::new(6);
    let nodes = names.map(|name| fabric.add(name).unwrap());
    let machines = nodes
        .each_ref()
        .map(|node| Machine::new(node.open().unwrap()));
    (fabric, nodes, machines)
}

pub async fn link<A: Receives, B: Receives>(
    (a, a_qp): (&Machine, QueuePair<Rc, Reset, A>),
    (b, b_qp): (&Machine, QueuePair<Rc, Reset, B>),
) -> (Connection, Connection) {
    let mut listener = Listener::bind("127.0.0.1:0").await.unwrap();
    listener.set_timeout(PATIENCE);
    let outgoing = connect_timeout(listener.local_addr(), PATIENCE)
        .await
        .unwrap();
    let (a, b) = tokio::join!(outgoing.establish(&a.reactor, a_qp, b""), async {
        let incoming = listener.accept().await.unwrap();
        incoming.establish(&b.reactor, b_qp, b"").await
    });
    (a.unwrap().0, b.unwrap().0)
}

pub async fn pair(a: &Machine, b: &Machine) -> (Connection, Connection) {
    link((a, a.own()), (b, b.own())).await
}

/// With a shared receive queue at `b`.
pub async fn shared_pair(a: &Machine, b: &Machine) -> (Connection, Connection) {
    link((a, a.own()), (b, b.shared())).await
}

pub async fn next_number(connection: &Connection) -> u32 {
    let message = connection.recv().await.unwrap();
    u32::from_be_bytes(message[..].try_into().unwrap())
}

/// Polls once.
pub async fn poll<F: Future>(mut future: Pin<&mut F>) -> Poll<F::Output> {
    std::future::poll_fn(|context| Poll::Ready(future.as_mut().poll(context))).await
}

pub async fn eventually(mut holds: impl FnMut() -> bool) {
    while !holds() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

pub fn runtime() -> tokio::runtime::Runtime {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(2).enable_all().build().unwrap()
}

/// Runs a test as a task, which shows that its futures are `Send`, and fails it if it hangs.
pub fn run(test: impl Future<Output = ()> + Send + 'static) {
    runtime().block_on(async {
        let finished = tokio::time::timeout(PATIENCE, pin!(tokio::spawn(test))).await;
        finished.expect("the test ends").unwrap();
    });
}
