//! A ping-pong over many reliable connections that take their receives from one shared receive
//! queue (SRQ). Its peer can be itself or `ibv_srq_pingpong`.
//!
//! As in the C tool, `-n` counts the round trips of all the connections together.
#![forbid(unsafe_code)]

use anyhow::Result;
use rdma::state::{Reset, Rts, SharedRq, State};
use rdma::transport::Rc;
use rdma::{Buffer, Completion, PostError, QueuePair, SendRequest, SharedReceiveQueue};
use rdma_examples::pingpong::{self, Link, MtuOption, Options, Resources, Session, Shape};
use rdma_examples::{output, parse};
use std::process::ExitCode;

/// The C tool always exchanges this many addresses.
const RECORDS: usize = 256;

/// Bounces messages over connections that share a receive queue, with itself or ibv_srq_pingpong
/// as the peer.
#[derive(clap::Parser)]
#[command(name = "srq_pingpong", version)]
struct Args {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    path: MtuOption,
    /// How many queue pairs to use
    #[arg(short = 'q', long, value_name = "COUNT", default_value_t = 16, value_parser = parse::number::<usize, 1, 255>)]
    num_qp: usize,
}

fn main() -> ExitCode {
    let args: Args = pingpong::parse_arguments();
    let shape = Shape {
        mtu: Some(args.path.mtu),
        queue_pairs: args.num_qp,
        records: RECORDS,
    };
    let create = |end: &Resources| create(end, args.num_qp);
    output::exit_code(pingpong::run(&args.options, shape, create, connect))
}

struct Connections<S: State> {
    /// `SharedRq` in the type means that these have no `post_recv` of their own.
    qps: Vec<QueuePair<Rc, S, SharedRq>>,
    srq: SharedReceiveQueue<Rc>,
}

fn create(end: &Resources, count: usize) -> Result<Connections<Reset>> {
    let srq = end.pd.shared_receive_queue(end.recv_caps())?;
    let builder = end.pd.queue_pair::<Rc>();
    let builder = builder
        .send(&end.cq, end.send_caps())
        .shared_recv(&end.cq, &srq);
    let qps = (0..count)
        .map(|_| builder.create())
        .collect::<Result<_, _>>()?;
    Ok(Connections { qps, srq })
}

fn connect(created: Connections<Reset>, session: &mut Session) -> Result<Connections<Rts>> {
    let Connections { qps, mut srq } = created;
    for buffer in session.receive_buffers() {
        srq.post_recv(buffer, 0)?;
    }
    let qps = qps.into_iter().map(|qp| qp.init(&session.local));
    let qps = qps.collect::<Result<Vec<_>, _>>()?;
    let ours: Vec<_> = qps.iter().map(|qp| qp.endpoint()).collect();
    session.exchange(&ours, |peers| {
        let mut ready = Vec::new();
        for (qp, peer) in qps.into_iter().zip(peers) {
            ready.push(qp.ready_to_receive(peer)?.ready_to_send()?);
        }
        Ok(Connections { qps: ready, srq })
    })
}

impl Link for Connections<Rts> {
    fn send(&mut self, lane: usize, message: Buffer) -> Result<(), PostError> {
        self.qps[lane].post(SendRequest::new(message))
    }

    fn receive_into(&mut self, buffer: Buffer) -> Result<(), PostError> {
        self.srq.post_recv(buffer, 0)
    }

    /// Any connection may take any receive, so only its completion says which one did.
    fn lane_of(&self, completion: &Completion) -> usize {
        let lane = self
            .qps
            .iter()
            .position(|qp| qp.id() == completion.queue_pair());
        lane.expect("the completion queue serves only these queue pairs")
    }
}
