//! What to measure. The client sends this to the server.

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use rdma_examples::parse;
use serde::{Deserialize, Serialize};
use std::{fmt, iter, time::Duration};

const ATOMIC_BYTES: usize = 8;
const MAX_SIZE: u64 = (1 << 31) - 1;
/// A latency test keeps every sample.
pub const MAX_ITERATIONS: u64 = 100_000_000;
const MAX_DEPTH: u64 = 1 << 20;
const MAX_QUEUE_PAIRS: u64 = 1 << 14;
const MAX_TIMEOUT_CODE: u64 = 31;

#[derive(clap::Args, Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    #[arg(skip = Test::All)]
    pub test: Test,
    /// The size of a message, such as 4K [default: 65536 for bandwidth, 2 for latency; on UD and for SRD's SEND, at most a packet]
    #[arg(short, long, value_name = "BYTES", value_parser = parse::size::<usize, 1, MAX_SIZE>)]
    size: Option<usize>,
    /// Run every power of two from 2 bytes up to -s, or to 8 MiB
    #[arg(short, long)]
    all: bool,
    /// How many requests to measure on each queue pair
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
        default_value_t = 32,
        value_parser = parse::size::<u32, 0, MAX_SIZE>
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
    /// Run each test for this long, instead of for -n requests
    #[arg(short = 'D', long, value_name = "SECONDS", value_parser = parse::seconds, conflicts_with = "iters")]
    pub duration: Option<Duration>,
    /// How many queue pairs a bandwidth test uses
    #[arg(short, long = "qp", value_name = "COUNT", default_value_t = 1, value_parser = parse::number::<usize, 1, MAX_QUEUE_PAIRS>)]
    pub queue_pairs: usize,
    /// Have both ends send in a bandwidth test, and give the sum
    #[arg(short, long)]
    pub bidirectional: bool,
    /// Connect through rdma_cm
    #[arg(short = 'R', long = "rdma_cm", alias = "rdma-cm")]
    pub rdma_cm: bool,
    /// The transport
    #[arg(short, long, value_enum, ignore_case = true, default_value_t = Connection::Rc)]
    pub connection: Connection,
    /// How many READs and atomics a queue pair keeps outstanding [default: 16]
    #[arg(short, long, value_name = "COUNT", value_parser = parse::number::<u8, 1, 255>)]
    pub outs: Option<u8>,
    /// The ACK timeout, as 4.096 microseconds times two to this power [default: 16]
    #[arg(short = 'u', long, value_name = "CODE", value_parser = parse::number::<u8, 1, MAX_TIMEOUT_CODE>)]
    pub qp_timeout: Option<u8>,
    /// The traffic class: the DSCP times four
    #[arg(long, short = 'T', alias = "tos", value_name = "CLASS", default_value_t = 0, value_parser = parse::number::<u8, 0, 255>)]
    pub tclass: u8,
    /// The longest SEND, WRITE and READ that the transport carries, once that is known.
    #[arg(skip)]
    pub longest: Option<[usize; 3]>,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[value(rename_all = "UPPER")]
#[serde(rename_all = "UPPERCASE")]
pub enum Connection {
    Rc,
    Uc,
    Ud,
    Srd,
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
    /// SENDs do. So do SRD's WRITEs in a latency test, whose last byte need not arrive last.
    pub uses_receives: bool,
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
            ("-q", self.queue_pairs as u64, MAX_QUEUE_PAIRS),
            ("-u", self.qp_timeout.unwrap_or(1).into(), MAX_TIMEOUT_CODE),
        ];
        for (flag, count, most) in counts {
            ensure!(
                (1..=most).contains(&count),
                "{flag} is {count} (use 1 to {most})"
            );
        }
        let reliable_only = [
            ("-R", self.rdma_cm),
            ("-o", self.outs.is_some()),
            ("-u", self.qp_timeout.is_some()),
        ];
        if let Some((flag, _)) = reliable_only.iter().find(|(_, is_given)| *is_given) {
            ensure!(self.connection == Connection::Rc, "{flag} needs -c RC");
        }
        ensure!(
            self.connection != Connection::Srd || self.cq_mod.is_none_or(|interval| interval == 1),
            "SRD signals every request (leave out -Q)"
        );
        let cases = self.cases();
        if cases.is_empty() {
            bail!(
                "{} needs another transport (UC has send and write, UD only send, and SRD no atomics)",
                self.test
            );
        }
        let is_for_bandwidth = self.bidirectional || self.queue_pairs > 1;
        ensure!(
            !is_for_bandwidth || cases.iter().any(|case| !case.is_latency),
            "-b and -q are for bandwidth tests"
        );
        Ok(())
    }

    pub fn is_reliable(&self) -> bool {
        matches!(self.connection, Connection::Rc | Connection::Srd)
    }

    /// Keeps the default sizes within `longest`, and refuses a larger one that was asked for.
    pub fn limit_to(&mut self, longest: [usize; 3]) -> Result<()> {
        self.longest = Some(longest);
        let cases = self.cases();
        ensure!(
            !cases.is_empty(),
            "this generation of EFA cannot run {}",
            self.test
        );
        for case in cases {
            let longest = self.longest_of(case.operation);
            ensure!(
                case.size <= longest,
                "the longest message here is {longest} bytes (lower -s)"
            );
        }
        Ok(())
    }

    fn longest_of(&self, operation: Operation) -> usize {
        let longest = self
            .longest
            .and_then(|longest| longest.get(operation as usize).copied());
        longest.unwrap_or(usize::MAX)
    }

    pub fn largest(&self) -> usize {
        self.cases().iter().map(|case| case.size).max().unwrap_or(1)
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
        let is_carried = match self.connection {
            Connection::Rc => true,
            Connection::Uc => matches!(operation, Operation::Send | Operation::Write),
            Connection::Ud => operation == Operation::Send,
            Connection::Srd => operation != Operation::Atomic && self.longest_of(operation) > 0,
        };
        let size_or = |usual: usize| self.size.unwrap_or(usual.min(self.longest_of(operation)));
        let sizes = if !is_carried {
            Vec::new()
        } else if operation == Operation::Atomic {
            vec![ATOMIC_BYTES]
        } else if self.all {
            let largest = size_or(8 << 20);
            let powers = iter::successors(Some(2), |size| Some(size * 2));
            powers
                .take_while(|&size| size < largest)
                .chain([largest])
                .collect()
        } else {
            vec![size_or(if is_latency { 2 } else { 65536 })]
        };
        sizes
            .into_iter()
            .map(|size| Case {
                test,
                operation,
                is_latency,
                uses_receives: match operation {
                    Operation::Write => is_latency && self.connection == Connection::Srd,
                    _ => operation == Operation::Send,
                },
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
