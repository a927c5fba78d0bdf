//! The flags, which are those of `rping`.

use clap::{ArgGroup, CommandFactory, Parser, error::ErrorKind};
use rdma_examples::parse;
use std::{net::IpAddr, time::Duration};

const SMALLEST_SIZE: u64 = 23;
const LARGEST_SIZE: u64 = 65535;

/// Echoes data by RDMA READ and WRITE over an rdma_cm connection, with itself or rping as the peer.
#[derive(Parser)]
#[command(
    name = "cm_ping",
    version,
    disable_version_flag = true,
    args_override_self = true
)]
#[command(group(ArgGroup::new("role").required(true)))]
pub struct Options {
    /// Be the server, for one client
    #[arg(short, long, group = "role")]
    pub server: bool,
    /// Be the client
    #[arg(short, long, group = "role", requires = "address")]
    client: bool,
    /// The address or name of the server's RDMA interface [default for a server: 0.0.0.0]
    #[arg(short, long)]
    address: Option<String>,
    /// The address that the client sends from [default: the route's]
    #[arg(short = 'I', long, conflicts_with = "server")]
    pub source: Option<IpAddr>,
    /// The server's port
    #[arg(short, long, default_value = "7174", value_parser = parse::number::<u16, 0, 65535>)]
    port: u16,
    /// How many pings the client sends; 0 is for ever
    #[arg(short = 'C', long, default_value = "0", value_parser = parse::number::<u64, 0, { u64::MAX }>)]
    pub count: u64,
    /// The bytes in a ping; at the server, the most that it takes
    #[arg(short = 'S', long, default_value = "64", value_parser = parse::size::<usize, SMALLEST_SIZE, LARGEST_SIZE>)]
    pub size: usize,
    /// Print each ping
    #[arg(short, long)]
    pub verbose: bool,
    /// Check each ping's bytes
    #[arg(short = 'V', long)]
    pub validate: bool,
    /// Give up on a peer that is silent for this long
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = parse::seconds)]
    pub timeout: Duration,
    /// Print version
    #[arg(long, action = clap::ArgAction::Version)]
    version: (),

    #[arg(short = 'P', hide = true)]
    persistent: bool,
    #[arg(short = 'd', hide = true)]
    debug: bool,
    #[arg(short = 'q', hide = true)]
    own_queue_pair: bool,
}

impl Options {
    pub fn from_arguments() -> Self {
        let options = Self::parse();
        let unsupported = [
            (
                options.persistent,
                'P',
                "a persistent server",
                "start one for each client",
            ),
            (
                options.debug,
                'd',
                "debugging output",
                "-v prints each ping",
            ),
            (
                options.own_queue_pair,
                'q',
                "a choice of who moves the queue pair",
                "this program always does",
            ),
        ];
        if let Some((_, flag, feature, advice)) = unsupported.iter().find(|flag| flag.0) {
            let message = format!(
                "-{flag} asks for {feature}, which is not supported (leave it out: {advice})"
            );
            Self::command()
                .error(ErrorKind::UnknownArgument, message)
                .exit();
        }
        options
    }

    pub fn socket_address(&self) -> (&str, u16) {
        let host = self.address.as_deref().unwrap_or("0.0.0.0");
        (host.trim().trim_matches(['[', ']']), self.port)
    }
}
