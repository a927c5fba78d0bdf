//! What to measure. The client sends this to the server.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use rdma_examples::parse;
use serde::{Deserialize, Serialize};
use std::{fmt, iter};

const ATOMIC_BYTES: usize = 8;
const MAX_SIZE: u64 = (1 << 31) - 1;
/// A latency test keeps every sample.
const MAX_ITERATIONS: u64 = 100_000_000;
const MAX_DEPTH: u64 = 1 << 20;

#[derive(clap::Args, Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// What to measure. The atomic is fetch-and-add
    #[arg(value_enum, ignore_case = true, default_value_t = Test::All)]
    test: Test,
    /// The size of a message [default: 65536 for bandwidth, 2 for latency]
    #[arg(short, long, value_name = "BYTES", value_parser = parse::number::<usize, 1, MAX_SIZE>)]
    size: Option<usize>,
    /// Run every power of two from 2 bytes up to -s, or to 8 MiB
    #[arg(short, long)]
    all: bool,
    /// How many requests to measure
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 1000, value_parser = parse::number::<u64, 1, MAX_ITERATIONS>)]
    pub iters: u64,
    /// How many requests a bandwidth test keeps outstanding
    #[arg(short, long, value_name = "COUNT", default_value_t = 128, value_parser = parse::number::<usize, 1, MAX_DEPTH>)]
    pub tx_depth: usize,
    /// How many receives a send test keeps posted
    #[arg(short, long, value_name = "COUNT", default_value_t = 512, value_parser = parse::number::<usize, 1, MAX_DEPTH>)]
    pub rx_depth: usize,
    /// Send and write messages up to this size inline
    #[arg(
        short = 'I',
        long = "inline_size",
        alias = "inline-size",
        value_name = "BYTES",
        default_value_t = 32
    )]
    pub inline_size: u32,
    /// How many requests share a doorbell in a bandwidth test
    #[arg(
        short = 'l',
        long = "post_list",
        alias = "post-list",
        value_name = "COUNT",
        default_value_t = 1
    )]
    pub post_list: u32,
    /// Signal one request in this many in a bandwidth test [default: the last of each list]
    #[arg(short = 'Q', long, value_name = "COUNT")]
    cq_mod: Option<u32>,
    /// Sleep on completion events instead of polling
    #[arg(short, long)]
    pub events: bool,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[value(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Test {
    #[value(aliases = ["send", "send-bw", "ib_send_bw"])]
    SendBw,
    #[value(aliases = ["write", "write-bw", "ib_write_bw"])]
    WriteBw,
    #[value(aliases = ["read", "read-bw", "ib_read_bw"])]
    ReadBw,
    #[value(aliases = ["atomic", "atomic-bw", "ib_atomic_bw"])]
    AtomicBw,
    #[value(aliases = ["send-lat", "ib_send_lat"])]
    SendLat,
    #[value(aliases = ["write-lat", "ib_write_lat"])]
    WriteLat,
    #[value(aliases = ["read-lat", "ib_read_lat"])]
    ReadLat,
    #[value(aliases = ["atomic-lat", "ib_atomic_lat"])]
    AtomicLat,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send,
    Write,
    Read,
    Atomic,
}

/// One row of a table.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub test: Test,
    pub operation: Operation,
    pub is_latency: bool,
    pub size: usize,
}

impl Plan {
    /// The server calls this too, since its plan has not been through the flags' parsers.
    pub fn check(&self) -> Result<()> {
        let depth = self.tx_depth as u64;
        let counts = [
            ("-s", self.size.unwrap_or(1) as u64, MAX_SIZE),
            ("-n", self.iters, MAX_ITERATIONS),
            ("-t", depth, MAX_DEPTH),
            ("-r", self.rx_depth as u64, MAX_DEPTH),
            ("-l, which must fit -t,", self.post_list.into(), depth),
            ("-Q, which must fit -t,", self.signal_interval(), depth),
        ];
        for (flag, count, most) in counts {
            ensure!(
                (1..=most).contains(&count),
                "{flag} is {count} (use 1 to {most})"
            );
        }
        Ok(())
    }

    pub fn signal_interval(&self) -> u64 {
        self.cq_mod.unwrap_or(self.post_list).into()
    }

    pub fn cases(&self) -> Vec<Case> {
        let tests = Test::value_variants().iter().copied();
        let chosen = tests.filter(|&test| self.test == Test::All || self.test == test);
        chosen.flat_map(|test| self.cases_of(test)).collect()
    }

    fn cases_of(&self, test: Test) -> Vec<Case> {
        let (operation, is_latency) = match test {
            Test::SendBw => (Operation::Send, false),
            Test::WriteBw => (Operation::Write, false),
            Test::ReadBw => (Operation::Read, false),
            Test::AtomicBw => (Operation::Atomic, false),
            Test::SendLat => (Operation::Send, true),
            Test::WriteLat => (Operation::Write, true),
            Test::ReadLat => (Operation::Read, true),
            Test::AtomicLat => (Operation::Atomic, true),
            Test::All => return Vec::new(),
        };
        let sizes = if operation == Operation::Atomic {
            vec![ATOMIC_BYTES]
        } else if self.all {
            let largest = self.size.unwrap_or(8 << 20);
            let powers = iter::successors(Some(2), |size| Some(size * 2));
            powers
                .take_while(|&size| size < largest)
                .chain([largest])
                .collect()
        } else {
            vec![self.size.unwrap_or(if is_latency { 2 } else { 65536 })]
        };
        sizes
            .into_iter()
            .map(|size| Case {
                test,
                operation,
                is_latency,
                size,
            })
            .collect()
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
