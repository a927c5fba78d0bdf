//! Gets programs and files from Debian and conda-forge.

use crate::paths;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use xshell::cmd;

/// Installs those of the Debian `packages` that are missing, which needs root.
pub fn install(packages: &[&str]) -> Result<()> {
    let sh = paths::shell()?;
    let _lock = paths::lock("apt")?;
    let format = "${db:Status-Status}";
    let is_installed = |package: &str| {
        let query = cmd!(sh, "dpkg-query --show --showformat {format} {package}");
        query.ignore_stderr().read().is_ok_and(|s| s == "installed")
    };
    let missing: Vec<_> = packages.iter().filter(|p| !is_installed(p)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let advice = || format!("install these Debian packages as root: {missing:?}");
    update_lists().with_context(advice)?;
    cmd!(sh, "apt-get install -qq --no-install-recommends")
        .args(["-o", "DPkg::Lock::Timeout=300"])
        .args(&missing)
        .env("DEBIAN_FRONTEND", "noninteractive")
        .ignore_stdout()
        .run()
        .with_context(advice)
}

/// Refreshes apt's lists of packages, which needs root.
fn update_lists() -> Result<()> {
    let sh = paths::shell()?;
    Ok(cmd!(sh, "apt-get update -qq").run()?)
}

/// The name of the newest Debian package that matches the regular expression `pattern`.
pub fn newest(pattern: &str) -> Result<String> {
    let sh = paths::shell()?;
    // Only root can refresh the lists, and the mirrors drop superseded packages.
    if cmd!(sh, "id -u").read()? == "0" {
        let _lock = paths::lock("apt")?;
        update_lists()?;
    }
    let found = cmd!(sh, "apt-cache search --names-only {pattern}").read()?;
    let sorted = cmd!(sh, "sort --version-sort --reverse")
        .stdin(found)
        .read()?;
    // The search also lists packages that only provide a matching name, such as unsigned kernels.
    let names = sorted.lines().filter_map(|line| line.split(' ').next());
    let names = names.collect::<Vec<_>>().join("\n");
    cmd!(sh, "grep --extended-regexp --max-count=1 {pattern}")
        .stdin(names)
        .read()
        .with_context(|| format!("no package matches {pattern}: this task needs Debian 12"))
}

/// Unpacks the Debian `package` into `folder`, without installing it.
pub fn unpack(package: &str, folder: &Path) -> Result<()> {
    let sh = paths::shell()?;
    let download = sh.create_temp_dir()?;
    sh.change_dir(download.path());
    sh.create_dir(folder)?;
    cmd!(
        sh,
        "apt-get download -qq -o APT::Sandbox::User=root {package}"
    )
    .run()?;
    for archive in sh.read_dir(download.path())? {
        cmd!(sh, "dpkg --extract {archive} {folder}").run()?;
    }
    Ok(())
}

/// The prefix of a cached conda-forge environment that holds `specs`, such as `rdma-core=65`.
pub fn conda(specs: &[&str]) -> Result<PathBuf> {
    let name = format!("conda-{}", specs.join("-"));
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    paths::cached(&name, |prefix| {
        let sh = paths::shell()?;
        cmd!(sh, "micromamba create --yes --quiet --prefix {prefix}")
            .args(["--override-channels", "--channel", "conda-forge"])
            .args(specs)
            .run()
            .with_context(|| format!("cannot install {specs:?}: this task needs micromamba"))
    })
}
