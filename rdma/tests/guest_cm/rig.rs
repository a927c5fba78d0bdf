//! What the tests share.

use std::fmt::Display;
use std::net::ToSocketAddrs;
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use rdma::cm::{self, Incoming, Listener, Outgoing, Peer};
use rdma::state::{Init, Reset, Rts};
use rdma::tokio::Reactor;
use rdma::transport::Rc;
use rdma::{
    Cause, Completion, CompletionQueue, Device, Error, ProtectionDomain, QueuePair, RecvCaps,
    Refused, SendCaps, SendRequest,
};

pub const IPV4: &str = "192.0.2.1:0";
pub const IPV6: &str = "[2001:db8::1]:0";
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const BRIEF: Duration = Duration::from_millis(300);
pub const ATTEMPTS: usize = 100;
const RECEIVE: u64 = 77;

pub type Connected = (QueuePair<Rc, Rts>, Peer);

/// One end's resources.
pub struct End {
    pub pd: ProtectionDomain,
    pub cq: CompletionQueue,
}

impl End {
    pub fn new() -> Self {
        Self::on(&crate::device())
    }

    pub fn on(device: &Device) -> Self {
        Self {
            pd: device.protection_domain().unwrap(),
            cq: device.completion_queue(1024).unwrap(),
        }
    }

    pub fn queue_pair(&self) -> QueuePair<Rc, Reset> {
        self.with_read_depth(16)
    }

    pub fn with_read_depth(&self, depth: u8) -> QueuePair<Rc, Reset> {
        let builder = self.pd.queue_pair::<Rc>().read_depth(depth);
        let builder = builder.send(&self.cq, SendCaps::default());
        builder
            .recv(&self.cq, RecvCaps::default())
            .create()
            .unwrap()
    }

    pub fn with_receive(
        &self,
        qp: Result<QueuePair<Rc, Init>, impl Display>,
    ) -> QueuePair<Rc, Init> {
        let mut qp = qp.unwrap_or_else(|error| panic!("{error}"));
        qp.post_recv(self.pd.buffer(64).unwrap(), RECEIVE).unwrap();
        qp
    }

    pub fn completion(&mut self) -> Completion {
        self.cq.wait(PATIENCE).unwrap().expect("a completion")
    }

    #[track_caller]
    pub fn assert_receives(&mut self, message: &[u8]) {
        loop {
            let completion = self.completion();
            completion.outcome().unwrap();
            if completion.is_receive() {
                return assert_eq!(completion.into_buffer().as_deref(), Some(message));
            }
        }
    }

    /// Gives the error, having checked that the posted receive and a usable queue pair came back.
    #[track_caller]
    pub fn recover(&mut self, refused: Refused<QueuePair<Rc, Reset>>) -> Error {
        let completion = self.completion();
        assert_eq!(completion.token(), RECEIVE);
        assert_eq!(completion.outcome().unwrap_err().cause(), Cause::Cancelled);
        assert!(completion.into_buffer().is_some());
        let (error, qp) = refused.into_parts();
        let local = self.pd.device().port(1).unwrap().address().unwrap();
        qp.init(&local).unwrap();
        error
    }
}

/// One end's resources on a runtime.
pub struct Stack {
    pd: ProtectionDomain,
    pub reactor: Reactor,
}

impl Stack {
    pub fn on(device: &Device) -> Self {
        let pd = device.protection_domain().unwrap();
        let (cq, pool) = (
            device.completion_queue(256).unwrap(),
            pd.pool(128, 64).unwrap(),
        );
        let reactor = Reactor::new(cq, &pool).unwrap();
        Self { pd, reactor }
    }

    pub fn queue_pair(&self) -> QueuePair<Rc, Reset> {
        let builder = self
            .pd
            .queue_pair()
            .send(&self.reactor, SendCaps::builder().depth(8).build());
        builder
            .recv(&self.reactor, RecvCaps::builder().depth(8).build())
            .create()
            .unwrap()
    }
}

pub fn block_on(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE * 2, test).await.unwrap() });
}

pub fn is_readable(file: impl AsFd, timeout: Duration) -> bool {
    rdma_sys::wait_readable(file.as_fd(), Some(timeout)).unwrap()
}

pub fn bind(address: impl ToSocketAddrs) -> rdma::Result<Listener> {
    Listener::bind_with(address, &crate::options())
}

pub fn connect(address: impl ToSocketAddrs, timeout: Duration) -> rdma::Result<Outgoing> {
    cm::connect_with(address, &crate::options().with_timeout(timeout))
}

pub fn listen(address: &str) -> Listener {
    bind(address).unwrap()
}

pub fn dial(listener: &Listener) -> Outgoing {
    connect(listener.local_addr(), PATIENCE).unwrap()
}

/// A client that waits only briefly. On a busy machine, even finding the device can take longer.
pub fn dial_briefly(listener: &Listener) -> Outgoing {
    let mut attempts = (0..ATTEMPTS).map(|_| connect(listener.local_addr(), BRIEF));
    attempts.find_map(Result::ok).unwrap()
}

/// Runs both ends of a handshake, and gives the client's result and then the server's.
pub fn meet<C: Send, S>(
    listener: &mut Listener,
    client: impl FnOnce(Outgoing) -> C + Send,
    server: impl FnOnce(Incoming) -> S,
) -> (C, S) {
    let outgoing = dial(listener);
    thread::scope(|scope| {
        let client = scope.spawn(|| client(outgoing));
        let server = server(
            listener
                .accept_timeout(PATIENCE)
                .unwrap()
                .expect("a client"),
        );
        (client.join().unwrap(), server)
    })
}

pub fn join(
    listener: &mut Listener,
    client: QueuePair<Rc, Reset>,
    server: QueuePair<Rc, Reset>,
) -> (Connected, Connected) {
    meet(
        listener,
        |outgoing| outgoing.establish(client, &[]).unwrap(),
        |incoming| incoming.establish(server, &[]).unwrap(),
    )
}

pub fn send(qp: &mut QueuePair<Rc, Rts>, message: &[u8]) {
    qp.post(SendRequest::new(message)).unwrap();
}

pub fn padded(data: &[u8], length: usize) -> Vec<u8> {
    let mut padded = data.to_vec();
    padded.resize(length, 0);
    padded
}

#[track_caller]
pub fn assert_says(error: impl Display, phrases: &[&str]) {
    let message = error.to_string();
    for phrase in phrases {
        assert!(message.contains(phrase), "{phrase:?} is not in: {message}");
    }
}
