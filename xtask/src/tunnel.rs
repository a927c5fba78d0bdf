//! Runs packaged clients and servers through `rdma_tunnel`, on the software NIC.

use anyhow::Result;
use xshell::cmd;

use crate::{packages, paths};

pub fn run() -> Result<()> {
    packages::install(&["curl", "redis-server", "redis-tools"])?;
    let (sh, cargo) = (paths::shell()?, env!("CARGO"));
    Ok(cmd!(
        sh,
        "{cargo} test --quiet --workspace --test packaged_clients"
    )
    .run()?)
}
