//! Compares the public API with its committed listing.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::paths;

const LISTING: &str = "rdma/public-api.txt";

#[derive(clap::Args)]
pub struct Args {
    /// Record the changes in the listing
    #[arg(long)]
    update: bool,
}

pub fn run(args: Args) -> Result<()> {
    let (sh, present) = (paths::shell()?, items()?);
    let listed: BTreeSet<_> = sh.read_file(LISTING)?.lines().map(String::from).collect();
    let lines = |set: &BTreeSet<String>, other| {
        set.difference(other)
            .map(|item| format!("{item}\n"))
            .collect::<String>()
    };
    let (removed, added) = (lines(&listed, &present), lines(&present, &listed));
    let breaks = format!(
        "these have changed or gone (if that breaks a program that follows the docs, users must \
         gain by it, and CHANGELOG.md needs the upgrade step):\n{removed}"
    );
    if args.update {
        if !removed.is_empty() {
            println!("{breaks}");
        }
        return Ok(sh.write_file(LISTING, lines(&present, &BTreeSet::new()))?);
    }
    ensure!(
        removed.is_empty(),
        "{breaks}To record that, run with --update"
    );
    ensure!(
        added.is_empty(),
        "these are new (to record them, run with --update):\n{added}"
    );
    println!("All {} items are as listed", listed.len());
    Ok(())
}

fn items() -> Result<BTreeSet<String>> {
    let (sh, cargo) = (paths::shell()?, env!("CARGO"));
    cmd!(
        sh,
        "{cargo} rustdoc --quiet --package typed-rdma --lib --all-features"
    )
    .args(["--", "-Zunstable-options", "--output-format=json"])
    // rustdoc's JSON is unstable. Naming the crate spares its dependencies a new build.
    .env("RUSTC_BOOTSTRAP", "rdma")
    .run()?;
    let api = public_api::Builder::from_rustdoc_json(paths::target().join("doc/rdma.json"))
        .omit_blanket_impls(true)
        .build()?;
    let promised = api
        .items()
        .map(ToString::to_string)
        .filter(|item| is_promised(item));
    Ok(promised.map(without_builder_type).collect())
}

/// Gaining an auto trait breaks nothing, and stable Rust cannot name some.
fn is_promised(item: &str) -> bool {
    let left_out = [
        " !core::",
        "marker::Freeze",
        "marker::UnsafeUnpin",
        "marker::StructuralPartialEq",
    ];
    !left_out.iter().any(|name| item.contains(name))
}

/// A generated builder's type changes with each new setter, and programs cannot name it.
fn without_builder_type(item: String) -> String {
    match item.split_once("::builder() -> ") {
        Some((owner, _)) => format!("{owner}::builder()"),
        None => item,
    }
}
