//! A ping-pong over an unreliable connection (UC). Its peer can be itself or `ibv_uc_pingpong`.
//!
//! Nothing is acknowledged or sent again, so one lost packet ends the run at `--timeout`.
#![forbid(unsafe_code)]

use anyhow::Result;
use rdma::QueuePair;
use rdma::state::{Reset, Rts};
use rdma::transport::Uc;
use rdma_examples::output;
use rdma_examples::pingpong::{self, MtuOption, Options, Resources, Session, Shape};
use std::process::ExitCode;

/// Bounces messages over an unreliable connection, with itself or ibv_uc_pingpong as the peer.
#[derive(clap::Parser)]
#[command(name = "uc_pingpong", version)]
struct Args {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    path: MtuOption,
}

fn main() -> ExitCode {
    let args: Args = pingpong::parse_arguments();
    let shape = Shape::one_queue_pair(Some(args.path.mtu));
    output::exit_code(pingpong::run(&args.options, shape, create, connect))
}

fn create(end: &Resources) -> Result<QueuePair<Uc, Reset>> {
    let builder = end.pd.queue_pair::<Uc>();
    Ok(builder
        .send(&end.cq, end.send_caps())
        .recv(&end.cq, end.recv_caps())
        .create()?)
}

fn connect(qp: QueuePair<Uc, Reset>, session: &mut Session) -> Result<QueuePair<Uc, Rts>> {
    // A message that finds no receive is dropped, so these must be posted first.
    let mut qp = qp.init(&session.local)?;
    for buffer in session.receive_buffers() {
        qp.post_recv(buffer, 0)?;
    }
    // There are no retries to tune: `ready_to_send_with` would not compile here.
    session.exchange(&[qp.endpoint()], |peers| {
        Ok(qp.ready_to_receive(&peers[0])?.ready_to_send()?)
    })
}
