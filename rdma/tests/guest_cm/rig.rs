//! What the tests share.

use std::fmt::Display;
use std::thread;
use std::time::Duration;

use rdma::cm::{self, Incoming, Listener, Outgoing, Peer};
use rdma::state::{Init, Reset, Rts};
use rdma::transport::Rc;
use rdma::{
    Cause, Completion, CompletionQueue, Device, Error, ProtectionDomain, QueuePair, RecvCaps,
    Refused, SendCaps, SendRequest,
};

pub const IPV4: &str = "192.0.2.1:0";
pub const IPV6: &str = "[2001:db8::1]:0";
pub const PATIENCE: Duration = Duration::from_secs(60);
const RECEIVE: u64 = 77;

pub type Connected = (QueuePair<Rc, Rts>, Peer);

/// One end's resources.
pub struct End {
    pub pd: ProtectionDomain,
    pub cq: CompletionQueue,
}

impl End {
    pub fn new() -> Self {
        Self::on(&Device::open("rxe0").unwrap())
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

pub fn listen(address: &str) -> Listener {
    let mut listener = Listener::bind(address).unwrap();
    listener.set_timeout(PATIENCE);
    listener
}

pub fn dial(listener: &Listener) -> Outgoing {
    cm::connect_timeout(listener.local_addr(), PATIENCE).unwrap()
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
