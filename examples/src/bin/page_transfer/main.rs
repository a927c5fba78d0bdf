//! The loop of a KV-cache transfer engine: scattered pages in batched WRITEs, the last with an
//! immediate, over two devices at once, reconnecting after a failure. On EFA it uses SRD.
#![forbid(unsafe_code)]

mod client;
mod locality;
mod protocol;
mod rail;
mod server;
mod srd;

use anyhow::Result;
use clap::Parser;
use rdma::{PciAddress, Port, net::Listener};
use rdma_examples::device::DeviceChoice;
use rdma_examples::output::{exit_code, say};
use rdma_examples::tcp::{Meeting, Role, announce, resolve};
use std::{net::SocketAddr, panic::resume_unwind, process::ExitCode, thread};

use client::{Client, Plan, Tally};
use protocol::Cache;
use rail::Rail;
use server::Server;

/// Pulls scattered pages from a server over two devices, and checks what arrives
#[derive(Parser)]
#[command(name = "page_transfer", version)]
struct Args {
    #[command(flatten)]
    meeting: Meeting,
    #[command(flatten)]
    device: DeviceChoice,
    /// The second device [default: the next nearest, or the first, opened again]
    #[arg(long, value_name = "DEVICE")]
    second_dev: Option<String>,
    /// Use the cards nearest to this PCI device, such as a GPU [default: those nearest to the CPU]
    #[arg(long, value_name = "PCI_ADDRESS", conflicts_with = "ib_dev")]
    near: Option<PciAddress>,
    #[command(flatten)]
    cache: Cache,
    #[command(flatten)]
    plan: Plan,
}

fn main() -> ExitCode {
    exit_code(run(&Args::parse()))
}

fn ports(args: &Args) -> Result<[Port; 2]> {
    let choice = &args.device;
    let mut nearest = match choice.ib_dev {
        Some(_) => Vec::new().into_iter(),
        None => locality::nearest_ports(args.near)?.into_iter(),
    };
    let first = match nearest.next() {
        Some(port) => choice.port_of(port)?,
        None => choice.open()?,
    };
    let second = match (
        args.second_dev.as_ref().or(choice.ib_dev.as_ref()),
        nearest.next(),
    ) {
        (Some(name), _) => Port::open(name)?,
        (None, Some(port)) if port.device().name() != first.device().name() => port,
        // Each rail has a context of its own.
        (None, port) => {
            let port = port.as_ref().unwrap_or(&first);
            Port::open(&format!("{}:{}", port.device().name(), port.number()))?
        }
    };
    Ok([first, choice.port_of(second)?])
}

fn run(args: &Args) -> Result<()> {
    let (meeting, ports) = (&args.meeting, ports(args)?);
    let rails = || anyhow::Ok([Rail::new(&ports[0])?, Rail::new(&ports[1])?]);
    let client = || Client::new(rails()?, args.cache, args.plan, meeting.timeout);
    let server = || Server::new(rails()?, args.cache, meeting.timeout);

    let report = |tallies: Vec<Tally>| {
        let Plan {
            transfers, batch, ..
        } = args.plan;
        for (rail, (port, tally)) in ports.iter().zip(tallies).enumerate() {
            let (name, done, again) = (port.device().name(), tally.transfers, tally.reconnections);
            say(format!(
                "device {rail} ({name}): {done} transfers, {again} reconnections"
            ))?;
        }
        let (pages, size) = (
            u64::from(transfers) * u64::from(batch),
            args.cache.page_size,
        );
        Ok(say(format!(
            "{pages} pages of {size} bytes arrived intact"
        ))?)
    };
    if ports[0].device().attributes().has_srd() {
        return meeting.run(
            || Ok(()),
            |(), mut channel| match channel.role {
                Role::Client => report(client()?.run_on_srd(&mut channel)?),
                Role::Server => server()?.serve_on_srd(&mut channel),
            },
        );
    }
    let pull = |server: &[SocketAddr]| report(client()?.run(server)?);
    if let Some(host) = &meeting.host {
        return pull(&resolve(host, meeting.port)?);
    }

    let server = server()?;
    let listener = Listener::bind(&meeting.local_addresses()[..])?;
    let address = listener.local_addr();
    if !meeting.loopback {
        announce(address);
        return server.serve(listener);
    }
    let serving = thread::spawn(move || server.serve(listener));
    pull(&[address])?;
    serving.join().unwrap_or_else(|panic| resume_unwind(panic))
}
