//! The costs of async connections and byte streams.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use crate::{cargo, paths};

const DEVICES: [&str; 3] = ["sim:mlx5", "sim:mlx4", "sim:hns"];
const BULK_RUNS: usize = 3;

/// Prints each figure beside its limit, and remembers those that miss it.
#[derive(Default)]
struct Report {
    missed: Vec<String>,
}

impl Report {
    fn add(&mut self, what: &str, value: f64, limit: std::ops::RangeInclusive<f64>) {
        let bound = match limit.end().is_finite() {
            true => format!("at most {}", limit.end()),
            false => format!("at least {}", limit.start()),
        };
        println!("{what}: {value:.2} ({bound})");
        self.missed
            .extend((!limit.contains(&value)).then(|| what.to_owned()));
    }
}

pub fn run(is_check: bool) -> Result<()> {
    let build = "build --quiet --release --workspace --bin bench_async --bin rdma_bench";
    cargo::build(&build.split(' ').collect::<Vec<_>>())?;
    let [ours, tool] =
        ["bench_async", "rdma_bench"].map(|it| paths::target().join("release").join(it));
    let mut report = Report::default();
    for device in DEVICES {
        let what = format!("instructions for a 16-byte message at both ends, on {device}");
        report.add(&what, instructions(&ours, device)?, 0.0..=1000.0);
    }

    let scale = figures(&ours, "scale")?;
    for kind in ["connections", "streams"] {
        let [few, many] = [1000, 10_000].map(|count| scale[&format!("{kind}_{count}")]);
        println!("microseconds for each of 1,000 and 10,000 {kind}: {few:.0}, {many:.0}");
        // A cost that grew with their number would give 10.
        report.add(
            &format!("the ratio of those for {kind}"),
            many / few,
            0.0..=3.0,
        );
    }
    report.add(
        "wake-ups in a second with 100 idle streams",
        scale["idle_wakes"],
        0.0..=0.0,
    );
    report.add(
        "KiB pinned by an idle stream",
        scale["idle_bytes"] / 1024.0,
        0.0..=64.0,
    );
    let in_flight = scale["bytes_in_flight"] / 1024.0;
    report.add(
        "KiB in flight on a busy stream",
        in_flight,
        256.0..=f64::INFINITY,
    );

    // They take turns, and the best of each counts, since other work can only slow one down.
    let (mut stream, mut writes) = (0.0_f64, 0.0_f64);
    for _ in 0..BULK_RUNS {
        stream = stream.max(figures(&ours, "bulk")?["stream"]);
        writes = writes.max(write_bandwidth(&tool)?);
    }
    println!("MB/s of a stream, and of `rdma_bench write_bw`: {stream:.0}, {writes:.0}");
    report.add("the stream's share", stream / writes, 0.8..=f64::INFINITY);
    let missed = report.missed.join("; ");
    ensure!(
        !is_check || missed.is_empty(),
        "past their limits: {missed}"
    );
    Ok(())
}

fn figures(program: &Path, mode: &str) -> Result<HashMap<String, f64>> {
    let (sh, device) = (paths::shell()?, DEVICES[0]);
    let output = cmd!(sh, "{program} {mode} {device}").quiet().read()?;
    let figure = |line: &str| {
        let (name, value) = line.split_once(' ')?;
        Some((name.to_owned(), value.parse().ok()?))
    };
    let figures: Option<_> = output.lines().map(figure).collect();
    figures.context("a line is not a figure")
}

/// The program fails if it allocates.
fn instructions(program: &Path, device: &str) -> Result<f64> {
    let sh = paths::shell()?;
    let folder = sh.create_temp_dir()?;
    let counts = folder.path().join("counts");
    let messages = cmd!(sh, "valgrind --quiet --tool=callgrind --collect-atstart=no")
        .args(["measured", "unmeasured"].map(|it| format!("--toggle-collect=bench_async::{it}")))
        .arg(format!("--callgrind-out-file={}", counts.display()))
        .arg(program)
        .args(["messages", device])
        .quiet()
        .read()?;
    let counts = sh.read_file(counts)?;
    let total = counts
        .lines()
        .find_map(|line| line.strip_prefix("totals: ")?.parse::<f64>().ok());
    let total = total
        .filter(|&total| total > 0.0)
        .context("callgrind counted nothing")?;
    Ok(total / messages.parse::<f64>()?)
}

/// In megabytes a second, with the tool's default of 64 KiB a request.
fn write_bandwidth(tool: &Path) -> Result<f64> {
    let (sh, device) = (paths::shell()?, DEVICES[0]);
    let flags = "write_bw --loopback -n 8192 --report_gbits".split(' ');
    let table = cmd!(sh, "{tool} {flags...} -d {device}").quiet().read()?;
    let row = table
        .lines()
        .find(|line| line.trim_start().starts_with("65536"));
    let average = row.and_then(|row| row.split_whitespace().nth(3)?.parse::<f64>().ok());
    Ok(average.context("rdma_bench gave no bandwidth")? * 1000.0 / 8.0)
}
