//! Runs the code of one of the guide's chapters. The pages include that code by its anchors.

mod asynchronous;
mod completions;
mod connecting;
mod connection_manager;
mod cuda;
mod datagrams;
mod devices;
mod first_connection;
mod going_fast;
mod host;
mod memory;
mod one_sided;
mod own_memory;
mod recovery;
mod srq;
mod states;
mod streams;
mod testing;
mod unordered;

use clap::{Parser, ValueEnum};
use std::process::ExitCode;

// ANCHOR: prelude
type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// How long to wait for something that should take microseconds.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);
// ANCHOR_END: prelude

/// Runs the code of one of the guide's chapters.
#[derive(Parser)]
#[command(name = "guide")]
struct Args {
    /// The chapter, or the solution to its exercise
    #[arg(ignore_case = true)]
    chapter: Chapter,
    /// The RDMA device
    #[arg(short, long, default_value = "sim:mlx5")]
    device: String,
}

#[derive(Clone, ValueEnum)]
enum Chapter {
    Devices,
    FirstConnection,
    States,
    Memory,
    MemorySolution,
    Completions,
    OneSided,
    OneSidedSolution,
    Datagrams,
    DatagramsSolution,
    Unordered,
    Srq,
    Recovery,
    Async,
    AsyncSolution,
    Streams,
    GoingFast,
    OwnMemory,
    Testing,
    TestingSolution,
    TestingAsync,
    Connecting,
    ConnectionManager,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let run = match args.chapter {
        Chapter::Devices => devices::run,
        Chapter::FirstConnection => first_connection::run,
        Chapter::States => states::run,
        Chapter::Memory => memory::run,
        Chapter::MemorySolution => memory::solution,
        Chapter::Completions => completions::run,
        Chapter::OneSided => one_sided::run,
        Chapter::OneSidedSolution => one_sided::solution,
        Chapter::Datagrams => datagrams::run,
        Chapter::DatagramsSolution => datagrams::solution,
        Chapter::Unordered => unordered::run,
        Chapter::Srq => srq::run,
        Chapter::Recovery => recovery::run,
        Chapter::Async => asynchronous::run,
        Chapter::AsyncSolution => asynchronous::solution,
        Chapter::Streams => streams::run,
        Chapter::GoingFast => going_fast::run,
        Chapter::OwnMemory => own_memory::run,
        Chapter::Testing => testing::run,
        Chapter::TestingSolution => testing::solution,
        Chapter::TestingAsync => testing::asynchronous,
        Chapter::Connecting => connecting::run,
        Chapter::ConnectionManager => connection_manager::run,
    };
    let result = run(&args.device).inspect_err(|error| eprintln!("guide: {error}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
