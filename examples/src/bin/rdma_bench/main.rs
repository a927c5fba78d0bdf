//! Measures latency and bandwidth over a reliable connection, as perftest's `ib_*_bw` and
//! `ib_*_lat` do, so that their tables can be compared. Its peer is itself, not perftest.
#![forbid(unsafe_code)]

mod end;
mod measure;
mod plan;
mod report;
mod results;

use anyhow::{Context, Result};
use clap::Parser;
use rdma::{Port, mtu::PathMtu};
use rdma_examples::device::{DeviceChoice, local_address};
use rdma_examples::tcp::{Channel, Meeting, Role};
use rdma_examples::{output, parse};
use std::{net::IpAddr, process::ExitCode};

use end::End;
use plan::Plan;
use report::{Format, Report};

/// Measures RDMA latency and bandwidth, with perftest's flags and tables.
///
/// Start `rdma_bench` on one machine, then `rdma_bench write_bw HOST` on another. The client's
/// options decide what runs, and the client prints the results.
#[derive(Parser)]
#[command(name = "rdma_bench", version, args_override_self = true)]
struct Args {
    #[command(flatten)]
    plan: Plan,
    #[command(flatten)]
    meeting: Meeting,
    #[command(flatten)]
    device: DeviceChoice,
    #[command(flatten)]
    format: Format,
    /// The slot of the local GID [default: the GID that routes to the peer]
    #[arg(short = 'x', long, value_name = "INDEX")]
    gid_index: Option<u32>,
    /// The largest path MTU to use [default: the port's]
    #[arg(short, long, value_name = "BYTES")]
    mtu: Option<PathMtu>,
    /// The service level
    #[arg(short = 'S', long, value_name = "LEVEL", default_value_t = 0, value_parser = parse::number::<u8, 0, 15>)]
    sl: u8,
    /// Accepted for perftest's sake: the clock used here does not depend on the CPU's frequency
    #[arg(short = 'F', long = "CPU-freq")]
    cpu_freq: bool,
}

impl Args {
    fn local_address(&self, port: &Port, peer: Option<IpAddr>) -> Result<rdma::LocalAddress> {
        let local = local_address(port, self.gid_index, peer)?;
        let mtu = self.mtu.unwrap_or(local.mtu());
        Ok(local.with_mtu(mtu)?.with_service_level(self.sl)?)
    }
}

fn main() -> ExitCode {
    output::exit_code(run(&Args::parse()))
}

fn run(args: &Args) -> Result<()> {
    let port = args.device.open()?;
    let refuse_mistakes = || args.plan.check().and(args.local_address(&port, None));
    args.meeting
        .run(refuse_mistakes, |_, channel| play(args, &port, channel))
}

fn play(args: &Args, port: &Port, mut channel: Channel) -> Result<()> {
    let plan = match channel.role {
        Role::Client => channel.send_value(&args.plan).map(|()| args.plan.clone()),
        Role::Server => channel.receive_value::<Plan>(),
    };
    let plan =
        plan.context("cannot agree on the tests (is the peer rdma_bench, of this version?)")?;
    plan.check()?;
    let local = args.local_address(port, channel.peer_ip())?;
    let mut end = End::connect(&plan, &local, channel, args.meeting.timeout)?;

    let mut report = Report::new(args.format, &plan, &local, end.qp.mtu());
    for case in plan.cases() {
        let figures = measure::run(&mut end, &plan, case);
        if let Some(figures) =
            figures.with_context(|| format!("{} of {} bytes", case.test, case.size))?
        {
            report.add(case, figures)?;
        }
    }
    report.finish()
}
