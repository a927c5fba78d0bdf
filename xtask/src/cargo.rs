//! Runs cargo, and learns what it built.

use crate::paths;
use anyhow::{Result, ensure};
use serde_json::Value;
use std::{
    path::PathBuf,
    process::{Command, Stdio},
};

/// A program or test that cargo built.
pub struct Executable {
    /// The target's name.
    pub name: String,
    pub path: PathBuf,
    /// Its package's folder, where cargo would run it.
    pub package: PathBuf,
    pub is_test: bool,
}

/// Runs cargo with `arguments`, such as `build --release`, and lists the executables.
pub fn build(arguments: &[&str]) -> Result<Vec<Executable>> {
    let output = Command::new(env!("CARGO"))
        .current_dir(paths::root())
        .arg(arguments[0])
        .arg("--message-format=json-render-diagnostics")
        .args(&arguments[1..])
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "cargo {arguments:?} failed");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    let messages: Vec<Value> = messages.collect::<Result<_, _>>()?;
    Ok(messages.iter().filter_map(executable).collect())
}

fn executable(message: &Value) -> Option<Executable> {
    let manifest = PathBuf::from(message["manifest_path"].as_str()?);
    Some(Executable {
        name: message["target"]["name"].as_str()?.into(),
        path: message["executable"].as_str()?.into(),
        package: manifest.parent()?.into(),
        is_test: message["profile"]["test"] == true,
    })
}

/// The names of the workspace's integration tests, with those that `cargo test` leaves out.
pub fn test_targets() -> Result<Vec<String>> {
    let (sh, cargo) = (paths::shell()?, env!("CARGO"));
    let metadata = xshell::cmd!(sh, "{cargo} metadata --no-deps --format-version 1").read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    Ok(items(&metadata["packages"])
        .iter()
        .flat_map(|package| items(&package["targets"]))
        .filter(|target| target["kind"][0] == "test")
        .filter_map(|target| target["name"].as_str().map(String::from))
        .collect())
}
