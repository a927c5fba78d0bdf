//! Boots the guest: emulated, with no network card, and with the host's files read-only.

use super::image::Kernel;
use crate::paths;
use anyhow::{Result, bail};
use std::process::{Command, Stdio};

/// What `timeout` exits with when time ran out.
const TIMED_OUT: i32 = 124;
const LOG_LINES_SHOWN: usize = 60;

/// Runs the shell script `job` in a new guest, streams its output, and gives its exit status.
pub fn run(kernel: &Kernel, job: &str, timeout_seconds: u32) -> Result<u8> {
    let sh = paths::shell()?;
    let scratch = sh.create_temp_dir()?;
    let scratch = scratch.path();
    let initramfs = kernel.initramfs(job, scratch)?;
    let share = "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap";
    let options = "console=ttyS0 quiet loglevel=5 oops=panic panic=-1 mitigations=off \
                   init_on_alloc=0 no_timer_check cryptomgr.notests";
    let ended = Command::new("timeout")
        .current_dir(scratch)
        .args(["--foreground", "--kill-after=10"])
        .arg(timeout_seconds.to_string())
        .arg("qemu-system-x86_64")
        .args(["-accel", "tcg,thread=multi", "-cpu", "max", "-smp", "2"])
        .args(["-m", "3G", "-nodefaults", "-nic", "none"])
        .args(["-display", "none", "-no-reboot", "-virtfs", share])
        .args(["-serial", "file:log", "-serial", "stdio"])
        .args(["-serial", "file:status", "-append", options])
        .arg("-kernel")
        .arg(kernel.image())
        .arg("-initrd")
        .arg(initramfs)
        .stdin(Stdio::null())
        .status()?;

    let read = |name| sh.read_file(scratch.join(name)).unwrap_or_default();
    let status = read("status").trim().parse();
    let log = read("log");
    if status != Ok(0) {
        let lines: Vec<_> = log.lines().collect();
        for line in &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..] {
            eprintln!("kernel: {line}");
        }
    }
    match status {
        Ok(status) => Ok(status),
        Err(_) if ended.code() == Some(TIMED_OUT) => {
            bail!("the guest was stopped after {timeout_seconds} s (see --timeout)")
        }
        Err(_) => bail!("the guest ended before its job did (QEMU's {ended})"),
    }
}
