//! Where the workspace, its build products and its downloads are.

use anyhow::{Context, Result};
use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
};
use xshell::Shell;

/// The workspace's root folder.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask is a folder of the workspace")
}

/// Cargo's target folder.
pub fn target() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// A shell whose working folder is the workspace's root.
pub fn shell() -> Result<Shell> {
    let shell = Shell::new()?;
    shell.change_dir(root());
    Ok(shell)
}

/// The folder for downloads: `target/xtask-cache`, or `XTASK_CACHE` to share one among checkouts.
pub fn cache() -> Result<PathBuf> {
    let cache = match env::var_os("XTASK_CACHE") {
        Some(folder) => std::path::absolute(folder)?,
        None => target().join("xtask-cache"),
    };
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    Ok(cache)
}

/// Keeps other xtask processes from `name` until the result is dropped.
pub fn lock(name: &str) -> Result<File> {
    let file = File::create(cache()?.join(format!("{name}.lock")))?;
    file.lock()?;
    Ok(file)
}

/// The cache's folder `name`, which `fill` creates unless an earlier run completed it.
pub fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let _lock = lock(name)?;
    let folder = cache()?.join(name);
    let complete = folder.join(".complete");
    if !complete.exists() {
        shell()?.remove_path(&folder)?;
        fill(&folder)?;
        File::create(complete)?;
    }
    Ok(folder)
}
