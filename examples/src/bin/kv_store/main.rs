//! A key-value store on tokio. Requests go by SEND into a shared receive queue, and large values by
//! READ and WRITE to memory that the client lends for one request.
#![forbid(unsafe_code)]

mod client;
mod listener;
mod node;
mod protocol;
mod server;
mod workload;

use anyhow::{Context, Result, bail};
use clap::Parser;
use rdma_examples::device::DeviceChoice;
use rdma_examples::output::{exit_code, say};
use rdma_examples::parse;
use rdma_examples::tcp::{Meeting, announce, resolve};
use std::{fs, process::ExitCode, time::Duration, time::Instant};

use client::{Client, Server};
use listener::Listener;
use node::{Node, Pools};
use server::{MAX_CONNECTIONS, serve};
use workload::Workload;

/// A key-value server, and a client that checks it with a random workload
#[derive(Parser)]
#[command(name = "kv_store", version)]
struct Args {
    #[command(flatten)]
    meeting: Meeting,
    #[command(flatten)]
    device: DeviceChoice,
    #[command(flatten)]
    workload: Workload,
    /// Connect through rdma_cm instead of TCP; the address must then be an RDMA device's
    #[arg(short = 'R', long, conflicts_with = "loopback")]
    rdma_cm: bool,
    /// Store one value, instead of running the workload
    #[arg(long, num_args = 2, value_names = ["KEY", "VALUE"], requires = "host", conflicts_with = "loopback", action = clap::ArgAction::Set)]
    put: Option<Vec<String>>,
    /// Print one value, instead of running the workload
    #[arg(long, value_name = "KEY", requires = "host", conflicts_with_all = ["loopback", "put"])]
    get: Option<String>,
    /// Stop serving once this many clients have come and gone
    #[arg(long, value_name = "CLIENTS", conflicts_with_all = ["host", "loopback"], value_parser = parse::number::<u32, 1, { u32::MAX as u64 }>)]
    exit_after: Option<u32>,
}

#[tokio::main]
async fn main() -> ExitCode {
    exit_code(run(Args::parse()).await)
}

async fn run(args: Args) -> Result<()> {
    // Each connection has a descriptor, and the soft limit is often 1,024.
    rlimit::increase_nofile_limit(u64::MAX).context("cannot raise the limit on open files")?;
    let Args {
        meeting, workload, ..
    } = &args;
    let descriptors = open_descriptors()?;
    let (port, timeout) = (args.device.open()?, meeting.timeout);
    let mut pools = Vec::new();
    let mut node = |connections| {
        Node::new(port.clone(), connections).inspect(|node| pools.push(node.pools.clone()))
    };

    if let Some(host) = &meeting.host {
        let (node, addresses) = (node(workload.connections)?, resolve(host, meeting.port)?);
        let server = Server {
            addresses: &addresses,
            timeout,
            is_cm: args.rdma_cm,
        };
        if args.put.is_some() || args.get.is_some() {
            return ask_once(&args, &node, server).await;
        }
        say(workload.run(&node, server).await?)?;
    } else {
        let listener = Listener::bind(
            &meeting.local_addresses(),
            args.rdma_cm.then(|| port.device()),
            timeout,
        )
        .await?;
        let (server, address) = (node(MAX_CONNECTIONS)?, listener.local_addr());
        if meeting.loopback {
            let node = node(workload.connections)?;
            let server = tokio::spawn(serve(server, listener, timeout, Some(workload.connections)));
            let client_of = Server {
                addresses: &[address],
                timeout,
                is_cm: false,
            };
            say(workload.run(&node, client_of).await?)?;
            server.await??;
        } else {
            announce(address);
            serve(server, listener, timeout, args.exit_after).await?;
        }
    }

    drop(port);
    let buffers = move || Ok(pools.iter().map(Pools::buffers_in_use).sum());
    none_left("buffers", timeout, buffers).await?;
    let descriptors = || Ok(open_descriptors()?.saturating_sub(descriptors));
    none_left("descriptors", timeout, descriptors).await?;
    Ok(say(
        "every buffer is back in its pool, and no descriptor has leaked",
    )?)
}

async fn ask_once(args: &Args, node: &Node, server: Server<'_>) -> Result<()> {
    let mut client = Client::connect(node, server).await?;
    if let Some([key, value]) = args.put.as_deref() {
        client.put(key, value.as_bytes()).await?;
    }
    if let Some(key) = &args.get {
        let value = client.get(key).await?;
        let value = value.with_context(|| format!("there is no key {key:?}"))?;
        say(String::from_utf8_lossy(&value))?;
    }
    Ok(())
}

/// The library's own tasks end a moment after their connections.
async fn none_left(what: &str, timeout: Duration, count: impl Fn() -> Result<usize>) -> Result<()> {
    let start = Instant::now();
    loop {
        match count()? {
            0 => return Ok(()),
            left if start.elapsed() > timeout => bail!("{left} {what} have leaked"),
            _ => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

fn open_descriptors() -> Result<usize> {
    Ok(fs::read_dir("/proc/self/fd")
        .context("cannot count descriptors")?
        .count())
}
