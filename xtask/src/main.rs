//! Development tasks that need more than cargo: a C compiler, packages or a virtual machine.

mod cargo;
#[allow(dead_code)]
mod packages;
mod paths;
mod vm;

use clap::Parser;

/// Development tasks for typed-rdma.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Print the folder that holds downloads and installed environments.
    Cache,
    /// Run the real-kernel tests, or a command, on Soft-RoCE in a QEMU guest.
    Vm(vm::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Cache => paths::cache().map(|cache| println!("{}", cache.display())),
        Task::Vm(args) => vm::run(args),
    }
}
