//! A ping-pong over a reliable connection (RC). Its peer can be itself or `ibv_rc_pingpong`.
#![forbid(unsafe_code)]

use anyhow::Result;
use rdma::QueuePair;
use rdma::state::{Reset, Rts};
use rdma::transport::Rc;
use rdma_examples::output;
use rdma_examples::pingpong::{self, MtuOption, Options, Resources, Session, Shape};
use std::process::ExitCode;

/// Bounces messages over a reliable connection, with itself or ibv_rc_pingpong as the peer.
#[derive(clap::Parser)]
#[command(name = "rc_pingpong", version)]
struct Args {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    path: MtuOption,
    /// Accepted for the C tool's sake: there is only one way to post
    #[arg(short = 'N', long = "new_send", alias = "new-send")]
    new_send: bool,
}

fn main() -> ExitCode {
    let args: Args = pingpong::parse_arguments();
    let shape = Shape::one_queue_pair(Some(args.path.mtu));
    output::exit_code(pingpong::run(&args.options, shape, create, connect))
}

fn create(end: &Resources) -> Result<QueuePair<Rc, Reset>> {
    let builder = end.pd.queue_pair::<Rc>();
    Ok(builder
        .send(&end.cq, end.send_caps())
        .recv(&end.cq, end.recv_caps())
        .create()?)
}

/// Each transition consumes the queue pair, and gives it back with a type that can do more.
fn connect(qp: QueuePair<Rc, Reset>, session: &mut Session) -> Result<QueuePair<Rc, Rts>> {
    // In Init it takes receives. Posting them now means that the first message finds one.
    let mut qp = qp.init(&session.local)?;
    for buffer in session.receive_buffers() {
        qp.post_recv(buffer, 0)?;
    }
    session.exchange(&[qp.endpoint()], |peers| {
        let qp = qp.ready_to_receive(&peers[0])?;
        Ok(qp.ready_to_send()?)
    })
}
