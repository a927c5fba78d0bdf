//! Carries TCP connections over RDMA streams and back, so that unmodified programs can use RDMA.
//!
//! ```text
//! client --TCP--> rdma_tunnel entry ==RDMA==> rdma_tunnel exit --TCP--> server
//! ```
#![forbid(unsafe_code)]

use anyhow::{Context, Result};
use clap::Parser;
use rdma::Device;
use rdma::tokio::{RdmaListener, RdmaStream, StreamOptions};
use rdma_examples::output::{exit_code, note};
use rdma_examples::tcp::announce;
use std::{net::SocketAddr, process::ExitCode, time::Duration};
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::{TcpListener, TcpStream, lookup_host};

const COPY_BYTES: usize = 64 << 10;

/// Carries TCP connections over RDMA and back
#[derive(Parser)]
#[command(name = "rdma_tunnel", version)]
struct Args {
    #[command(subcommand)]
    end: End,
    /// The RDMA device, or sim:mlx5, sim:mlx4 or sim:hns [default: the one for the RDMA address]
    #[arg(short = 'd', long, value_name = "DEVICE", global = true)]
    ib_dev: Option<String>,
    /// Set streams up through rdma_cm instead of TCP; give it at both ends
    #[arg(short = 'R', long, global = true)]
    rdma_cm: bool,
}

#[derive(clap::Subcommand)]
enum End {
    /// Accept TCP connections, and carry each over RDMA to an exit
    Entry {
        /// Where TCP clients connect, such as 127.0.0.1:8080
        listen: String,
        /// Where the exit listens, such as 192.0.2.1:7471
        exit: String,
    },
    /// Accept RDMA streams from entries, and connect each to a TCP server
    Exit {
        /// Where entries connect, such as 0.0.0.0:7471
        listen: String,
        /// The TCP server, such as 127.0.0.1:80
        server: String,
    },
}

#[tokio::main]
async fn main() -> ExitCode {
    exit_code(run(Args::parse()).await)
}

async fn run(args: Args) -> Result<()> {
    let options = StreamOptions::default().with_rdma_cm(args.rdma_cm);
    let open = |rdma_address: SocketAddr| match &args.ib_dev {
        Some(name) => Device::open(name),
        None => Device::toward(rdma_address.ip()),
    };
    match &args.end {
        End::Entry { listen, exit } => {
            let (listen, exit) = (resolve(listen).await?, resolve(exit).await?);
            enter(open(exit[0])?, &listen, exit, options).await
        }
        End::Exit { listen, server } => {
            let (listen, server) = (resolve(listen).await?, resolve(server).await?);
            leave(open(listen[0])?, &listen, server, options).await
        }
    }
}

async fn resolve(address: &str) -> Result<Vec<SocketAddr>> {
    let advice = || format!("cannot find {address:?} (give a host and a port, as in host:7471)");
    let found: Vec<_> = lookup_host(address.trim())
        .await
        .with_context(advice)?
        .collect();
    (!found.is_empty()).then_some(found).with_context(advice)
}

async fn enter(
    device: Device,
    listen: &[SocketAddr],
    exit: Vec<SocketAddr>,
    options: StreamOptions,
) -> Result<()> {
    let listener = TcpListener::bind(listen).await;
    let listener = listener.with_context(|| format!("cannot listen at {}", listen[0]))?;
    announce(listener.local_addr()?);
    loop {
        let (tcp, client) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                note(format_args!("cannot accept a client: {error}"));
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let (device, exit) = (device.clone(), exit.clone());
        tokio::spawn(async move {
            match RdmaStream::connect_with(&device, &exit[..], options).await {
                Ok(rdma) => carry(client, tcp, rdma).await,
                Err(error) => {
                    note(format_args!("{client}: {error}"));
                    let _ = tcp.set_zero_linger();
                }
            }
        });
    }
}

async fn leave(
    device: Device,
    listen: &[SocketAddr],
    server: Vec<SocketAddr>,
    options: StreamOptions,
) -> Result<()> {
    let listener = RdmaListener::bind_with(&device, listen, options).await?;
    announce(listener.local_addr());
    loop {
        let (rdma, entry) = listener.accept().await?;
        let server = server.clone();
        tokio::spawn(async move {
            match TcpStream::connect(&server[..]).await {
                Ok(tcp) => carry(entry, tcp, rdma).await,
                Err(error) => {
                    note(format_args!(
                        "{entry}: cannot connect to {}: {error}",
                        server[0]
                    ));
                    rdma.abort();
                }
            }
        });
    }
}

/// Copies both ways. A cut on either side cuts the other, so that it is not taken for a clean end.
async fn carry(peer: SocketAddr, mut tcp: TcpStream, mut rdma: RdmaStream) {
    let _ = tcp.set_nodelay(true);
    let copied = copy_bidirectional_with_sizes(&mut tcp, &mut rdma, COPY_BYTES, COPY_BYTES);
    if let Err(error) = copied.await {
        note(format_args!("{peer}: {error}"));
        rdma.abort();
        let _ = tcp.set_zero_linger();
    }
}
