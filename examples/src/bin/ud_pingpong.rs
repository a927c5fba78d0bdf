//! A ping-pong of unreliable datagrams (UD). Its peer can be itself or `ibv_ud_pingpong`.
//!
//! A UD queue pair has no fixed peer: each message names its destination, and is one packet.
#![forbid(unsafe_code)]

use anyhow::Result;
use rdma::state::{Reset, Rts};
use rdma::transport::Ud;
use rdma::{Buffer, Destination, PostError, QueuePair, SendRequest};
use rdma_examples::output;
use rdma_examples::pingpong::{self, Link, Options, Resources, Session, Shape};
use std::process::ExitCode;

/// Bounces datagrams, with itself or ibv_ud_pingpong as the peer.
#[derive(clap::Parser)]
#[command(name = "ud_pingpong", version, mut_arg("size", |size| size.default_value("1024")))]
struct Args {
    #[command(flatten)]
    options: Options,
}

fn main() -> ExitCode {
    let args: Args = pingpong::parse_arguments();
    let shape = Shape::one_queue_pair(None);
    output::exit_code(pingpong::run(&args.options, shape, create, connect))
}

/// The default Q_Key is the one that the C tool uses.
fn create(end: &Resources) -> Result<QueuePair<Ud, Reset>> {
    let builder = end.pd.queue_pair::<Ud>();
    Ok(builder
        .send(&end.cq, end.send_caps())
        .recv(&end.cq, end.recv_caps())
        .create()?)
}

fn connect(qp: QueuePair<Ud, Reset>, session: &mut Session) -> Result<Datagrams> {
    // It needs no peer to become ready.
    let mut qp = qp
        .init(&session.local)?
        .ready_to_receive()?
        .ready_to_send()?;
    // The 40 bytes that the device puts before each datagram go elsewhere, not in these buffers.
    for buffer in session.receive_buffers() {
        qp.post_recv(buffer, 0)?;
    }
    let peer = session.exchange(&[qp.endpoint()], |peers| Ok(qp.destination(&peers[0])?))?;
    Ok(Datagrams { qp, peer })
}

struct Datagrams {
    qp: QueuePair<Ud, Rts>,
    peer: Destination,
}

impl Link for Datagrams {
    fn send(&mut self, _: usize, message: Buffer) -> Result<(), PostError> {
        self.qp.post(SendRequest::new(message).to(&self.peer))
    }

    fn receive_into(&mut self, buffer: Buffer) -> Result<(), PostError> {
        self.qp.post_recv(buffer, 0)
    }
}
