//! Debian's kernels, and the initramfs that boots them.

use crate::{packages, paths};
use anyhow::{Context, Result};
use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};
use xshell::cmd;

/// What the guest loads, with whatever these depend on.
const MODULES: &[&str] = &[
    "virtio_pci",
    "9pnet_virtio",
    "9p",
    "overlay",
    "crc32_generic",
    "crc32c_generic",
    "libcrc32c",
    "ib_uverbs",
    "rdma_rxe",
    "rdma_ucm",
    "veth",
    "8021q",
    "macvlan",
    "dummy",
    "sch_netem",
];

/// An unpacked kernel package.
pub struct Kernel {
    folder: PathBuf,
    /// What `uname -r` prints.
    pub release: String,
}

impl Kernel {
    /// The newest packaged kernel of `series`, downloaded on first use.
    pub fn get(series: &str) -> Result<Self> {
        let sh = paths::shell()?;
        let folder = paths::cached(&format!("linux-{series}"), |folder| {
            let package = packages::newest(&format!(
                r"^linux-image-{series}\.[0-9]+(-[0-9]+|\+deb[0-9]+)-amd64$"
            ))?;
            packages::unpack(&package, folder)?;
            let release = package.trim_start_matches("linux-image-");
            cmd!(sh, "/sbin/depmod --basedir {folder} {release}").run()?;
            Ok(sh.write_file(folder.join("release"), release)?)
        })?;
        let release = sh.read_file(folder.join("release"))?;
        Ok(Self { folder, release })
    }

    pub fn image(&self) -> PathBuf {
        self.folder.join(format!("boot/vmlinuz-{}", self.release))
    }

    /// Builds, in `scratch`, an initramfs that runs the shell script `job`.
    pub fn initramfs(&self, job: &str, scratch: &Path) -> Result<PathBuf> {
        let sh = paths::shell()?;
        let tree = sh.create_dir(scratch.join("tree"))?;
        sh.change_dir(&tree);
        sh.copy_file("/bin/busybox", sh.create_dir("bin")?)?;
        sh.write_file("init", include_str!("init.sh"))?;
        fs::set_permissions(tree.join("init"), Permissions::from_mode(0o755))?;
        sh.write_file("boot.sh", include_str!("boot.sh"))?;
        sh.write_file("job.sh", job)?;
        for (position, module) in self.modules_in_load_order()?.iter().enumerate() {
            let name = module.file_name().context("a module has no name")?;
            // `--force` passes an uncompressed module through.
            let plain = cmd!(sh, "xz --decompress --stdout --force {module}").output()?;
            let copy = format!("modules/{position:02}-{}", name.display());
            sh.write_file(copy.trim_end_matches(".xz"), plain.stdout)?;
        }
        let archive = scratch.join("initramfs");
        cmd!(sh, "cpio --create --quiet --format=newc -O {archive}")
            .stdin(cmd!(sh, "find .").read()?)
            .quiet()
            .run()?;
        Ok(archive)
    }

    fn modules_in_load_order(&self) -> Result<Vec<PathBuf>> {
        let sh = paths::shell()?;
        let Self { folder, release } = self;
        let plan = cmd!(sh, "/sbin/modprobe --show-depends --all --config /dev/null")
            .args(["--set-version", release, "--dirname"])
            .arg(folder)
            .args(MODULES)
            .read()?;
        let mut modules = Vec::new();
        for module in plan.lines().filter_map(|line| line.strip_prefix("insmod ")) {
            let module = PathBuf::from(module.trim_end());
            if !modules.contains(&module) {
                modules.push(module);
            }
        }
        Ok(modules)
    }
}
