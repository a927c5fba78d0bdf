//! Development tasks that need more than cargo: a C compiler, packages or a virtual machine.

#[allow(dead_code)]
mod cargo;
#[allow(dead_code)]
mod packages;
#[allow(dead_code)]
mod paths;

use clap::Parser;

/// Development tasks for typed-rdma.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Print the folder that holds downloads and installed environments.
    Cache,
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Cache => paths::cache().map(|cache| println!("{}", cache.display())),
    }
}
