//! Building the worker with AddressSanitizer and libFuzzer, and watching it run.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use xshell::cmd;

use crate::{packages, paths};

/// With a target named, build scripts and macros are built without the flags.
const TARGET: &str = "x86_64-unknown-linux-gnu";
const FLAGS: &str = "-Zsanitizer=address --cfg asan -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=3 -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table";
const LIBFUZZER_PACKAGE: &str = "libclang-rt-14-dev";
const LIBFUZZER: &str = "libclang_rt.fuzzer_no_main-x86_64.a";
/// No piece of work takes nearly as long.
const HANG: Duration = Duration::from_secs(300);

/// What the worker counted, by name.
pub type Counts = BTreeMap<String, u64>;

pub struct Worker(PathBuf);

impl Worker {
    pub fn build() -> Result<Self> {
        let (sh, cargo) = (paths::shell()?, env!("CARGO"));
        let unpacked = paths::cached(LIBFUZZER_PACKAGE, |folder| {
            packages::unpack(
                &packages::newest(&format!("^{LIBFUZZER_PACKAGE}$"))?,
                folder,
            )
        })?;
        let archive = cmd!(sh, "find {unpacked} -name {LIBFUZZER} -print -quit").read()?;
        let folder = paths::target().join("asan");
        cmd!(sh, "{cargo} build --quiet --profile stress --package rdma-stress --target {TARGET} --target-dir {folder}")
            // The sanitizer's flag is unstable, though every toolchain has its runtime.
            .env("RUSTC_BOOTSTRAP", "1")
            .env("RUSTFLAGS", FLAGS)
            .env("LIBFUZZER", archive)
            .run()?;
        Ok(Self(folder.join(TARGET).join("stress/stress")))
    }

    pub fn command(&self) -> Command {
        Command::new(&self.0)
    }

    /// Runs it to its end, and adds its figures to `counts`. An error names what it was at.
    pub fn run(&self, arguments: &[&str], counts: &mut Counts) -> Result<()> {
        let mut child = self
            .command()
            .args(arguments)
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(child.stdout.take().context("no output")?);
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || output.lines().try_for_each(|line| sender.send(line)));
        let mut place = String::from("at its start");
        loop {
            let line = match lines.recv_timeout(HANG) {
                Ok(line) => line?,
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => {
                    child.kill()?;
                    bail!("the worker hung {place}");
                }
            };
            match line
                .strip_prefix("count ")
                .and_then(|rest| rest.split_once(' '))
            {
                Some((count, name)) => {
                    *counts.entry(name.into()).or_default() += count.parse::<u64>()?
                }
                None => place = line,
            }
        }
        ensure!(child.wait()?.success(), "the worker failed {place}");
        Ok(())
    }
}
