//! Measures the software NIC between two processes.

use crate::paths;
use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {
    /// The client's software device
    #[arg(short, long, default_value = "sim:mlx5")]
    device: String,
    /// The server's software device [default: as the client's]
    #[arg(long)]
    peer: Option<String>,
}

pub fn run(Args { device, peer }: Args) -> Result<()> {
    let (sh, cargo) = (paths::shell()?, env!("CARGO"));
    let peer = peer.as_ref().unwrap_or(&device);
    Ok(xshell::cmd!(
        sh,
        "{cargo} bench --quiet -p typed-rdma --bench wire -- {device} {peer}"
    )
    .run()?)
}
