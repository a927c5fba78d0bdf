//! Compares the ABI's sizes, offsets and constants with what a C compiler makes of the headers.

mod claims;
mod ibverbs;

use crate::{packages, paths};
use anyhow::{Context, Result, ensure};
use claims::{Claim, Claims, Kind};
use std::{
    fmt::Write,
    path::{Path, PathBuf},
};
use xshell::cmd;

const PACKAGES: &[&str] = &[
    "gcc",
    "gcc-aarch64-linux-gnu",
    "libc6-dev-arm64-cross",
    "libibverbs-dev",
    "linux-libc-dev",
];

const COMPILERS: [&str; 2] = ["x86_64-linux-gnu-gcc", "aarch64-linux-gnu-gcc"];

const PRELUDE: &str = include_str!("prelude.h");

/// The name that the compiler's messages give to the list of claims.
const CLAIMS_FILE: &str = "claims";

#[derive(clap::Args)]
pub struct Args {}

/// Why the compiler did not accept a claim.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Objection {
    Differs,
    Absent,
}

pub fn run(_: Args) -> Result<()> {
    packages::install(PACKAGES)?;
    let claims = read_claims()?;
    println!(
        "Comparing {} structs, {} fields and {} constants",
        claims.count(Kind::Struct),
        claims.count(Kind::Field),
        claims.count(Kind::Constant)
    );
    for item in &claims.unnamed {
        println!("  not compared, as no header names it: {item}");
    }

    let mut faults = 0;
    let mut report_fault = |claim: &Claim| {
        claim.report();
        faults += 1;
    };
    let headers = headers_of_linux_6_12()?;
    for compiler in COMPILERS {
        println!("Linux 6.12's headers, with {compiler}");
        for (claim, _) in objections(compiler, PRELUDE, Some(&headers), &claims.list)? {
            report_fault(claim);
        }
    }

    // An older kernel may lack a name or have a shorter struct, but may not move or renumber.
    println!("The installed linux-libc-dev's headers");
    for (claim, objection) in objections("gcc", PRELUDE, None, &claims.list)? {
        match (objection, claim.kind) {
            (Objection::Absent, _) => println!("  absent there: {}", claim.subject),
            (_, Kind::Struct) => println!("  of another size there: {}", claim.subject),
            _ if claim.subject.contains(".reserved") => {
                println!("  partly put to use since: {}", claim.subject);
            }
            _ => report_fault(claim),
        }
    }
    faults += ibverbs::check()?;
    ensure!(faults == 0, "{faults} comparisons failed");
    println!("The ABI agrees with the headers");
    Ok(())
}

fn read_claims() -> Result<Claims> {
    let sh = paths::shell()?;
    let mut claims = Claims::default();
    for file in sh.read_dir("rdma-sys/src/abi")? {
        if file.ends_with(ibverbs::STRUCTS) {
            continue;
        }
        let module = file.file_stem().unwrap_or_default().to_string_lossy();
        claims
            .read(&module, &sh.read_file(&file)?)
            .with_context(|| format!("cannot parse {}", file.display()))?;
    }
    Ok(claims)
}

/// A folder whose `rdma/` holds that kernel's exported headers.
fn headers_of_linux_6_12() -> Result<PathBuf> {
    paths::cached("linux-6.12-headers", |folder| {
        let sh = paths::shell()?;
        let package = packages::newest(r"^linux-headers-6\.12\.[0-9]+\+deb[0-9]+-common$")?;
        let unpacked = folder.join("package");
        packages::unpack(&package, &unpacked)?;
        let headers = unpacked.join(format!("usr/src/{package}/include/uapi/rdma"));
        std::fs::rename(headers, folder.join("rdma"))?;
        Ok(sh.remove_path(unpacked)?)
    })
}

/// Compiles each claim as a static assertion on a line of its own, and lists those that fail.
fn objections<'a>(
    compiler: &str,
    prelude: &str,
    headers: Option<&Path>,
    claims: &'a [Claim],
) -> Result<Vec<(&'a Claim, Objection)>> {
    let sh = paths::shell()?;
    let compile = |source: &str| {
        cmd!(sh, "{compiler} -fsyntax-only -w -ftrack-macro-expansion=0")
            .args(headers.map(|folder| format!("-I{}", folder.display())))
            .args(["-idirafter", "/usr/include", "-x", "c", "-"])
            .env("LC_ALL", "C")
            .stdin(source)
    };
    compile(prelude).quiet().run()?;

    let mut source = format!("{prelude}#line 1 \"{CLAIMS_FILE}\"\n");
    for claim in claims {
        writeln!(source, "_Static_assert({}, \"\");", claim.condition)?;
    }
    let output = compile(&source).ignore_status().output()?;
    let messages = String::from_utf8_lossy(&output.stderr);
    let mut found = std::collections::BTreeMap::new();
    for message in messages.lines().filter(|line| line.contains(" error: ")) {
        let line = message.strip_prefix(CLAIMS_FILE);
        let line = line.and_then(|rest| rest.split(':').nth(1)?.parse::<usize>().ok());
        let line = line.with_context(|| format!("{compiler}: {message}"))?;
        let objection = match message.contains("static assertion failed") {
            true => Objection::Differs,
            false => Objection::Absent,
        };
        found.entry(line).or_insert((&claims[line - 1], objection));
    }
    ensure!(
        output.status.success() == found.is_empty(),
        "{compiler}: {messages}"
    );
    Ok(found.into_values().collect())
}
