//! Development tasks that need more than cargo: a C compiler, packages or a virtual machine.

mod abi;
mod api;
mod arm;
mod bench;
mod cargo;
mod guide;
mod layers;
mod package;
mod packages;
mod paths;
mod stress;
mod tunnel;
mod vendor;
mod vm;
mod wire;

use clap::Parser;

/// Development tasks for typed-rdma.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Compare the kernel ABI's sizes, offsets and constants with the C headers.
    Abi(abi::Args),
    /// Compare the public API with its listing.
    Api(api::Args),
    /// Run the test suite for aarch64 under qemu-user.
    Arm(arm::Args),
    /// Measure instructions and time beside rdma-core.
    Bench(bench::Args),
    /// Print the folder that holds downloads and installed environments.
    Cache,
    /// Build the guide and the API's documentation, and check their links.
    Guide,
    /// Check that the modules of the safe API form layers, with no cycle.
    Layers,
    /// Package the crates, and use them from outside the checkout.
    Package,
    /// Try to break the safety promise, with random programs, loom and fuzzing.
    Stress(stress::Args),
    /// Run curl and redis-benchmark through `rdma_tunnel`.
    Tunnel,
    /// Run the real-kernel tests, or a command, on Soft-RoCE in a QEMU guest.
    Vm(vm::Args),
    /// Measure the software NIC between two processes: bandwidth, round trip and idle cost.
    Wire(wire::Args),
    /// Check the software NIC and the providers against rdma-core, or run COMMAND on the NIC.
    Vendor(vendor::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Abi(args) => abi::run(args),
        Task::Api(args) => api::run(args),
        Task::Guide => guide::run(),
        Task::Layers => layers::run(),
        Task::Package => package::run(),
        Task::Arm(args) => arm::run(args),
        Task::Bench(args) => bench::run(args),
        Task::Cache => paths::cache().map(|cache| println!("{}", cache.display())),
        Task::Stress(args) => stress::run(args),
        Task::Tunnel => tunnel::run(),
        Task::Vm(args) => vm::run(args),
        Task::Wire(args) => wire::run(args),
        Task::Vendor(args) => vendor::run(args),
    }
}
