//! Packages the crates, and uses them from outside the checkout as a stranger would.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{packages, paths};

const CARGO: &str = env!("CARGO");
const VERSION: &str = env!("CARGO_PKG_VERSION");
const LIBRARIES: [&str; 4] = [
    "typed-rdma-sys",
    "typed-rdma-providers",
    "typed-rdma-sim",
    "typed-rdma",
];
const EXAMPLES: &str = "typed-rdma-examples";

pub fn run() -> Result<()> {
    let sh = paths::shell()?;
    for features in [
        "",
        "libibverbs",
        "sim",
        "serde",
        "tokio",
        "bytes",
        "test-util",
        "tracing",
        "bytes,libibverbs,serde,sim,test-util,tokio,tracing",
    ] {
        cmd!(
            sh,
            "{CARGO} clippy --quiet --package typed-rdma --no-default-features --features {features} -- --deny warnings"
        )
        .run()?;
    }
    let deny = packages::conda(&["cargo-deny"])?.join("bin/cargo-deny");
    println!(
        "Left out: advisories, whose database is on the internet (`cargo deny check advisories`)"
    );
    cmd!(
        sh,
        "{deny} --all-features check --hide-inclusion-graph bans licenses sources"
    )
    .run()?;

    // What follows builds every crate, so cargo's own trial build would add nothing.
    cmd!(
        sh,
        "{CARGO} package --quiet --workspace --allow-dirty --no-verify"
    )
    .run()?;
    let outside = sh.create_temp_dir()?;
    sh.set_var("CARGO_TARGET_DIR", paths::target().join("outside"));
    sh.set_var("CARGO_PROFILE_DEV_DEBUG", "false");
    sh.change_dir(outside.path());
    let patches = unpack(&sh)?;
    greet(&sh, "from-packages", &format!("\"{VERSION}\""), &patches)?;
    let source = format!("{{ git = \"{}\" }}", repository(&sh)?);
    greet(&sh, "from-git", &source, &[])?;
    install(&sh, &patches)
}

/// Returns the arguments that make cargo take the unpacked libraries for the registry's.
fn unpack(sh: &Shell) -> Result<Vec<String>> {
    for name in LIBRARIES.into_iter().chain([EXAMPLES]) {
        let archive = paths::target().join(format!("package/{name}-{VERSION}.crate"));
        // With the archive's old dates, cargo would take an earlier run's build for fresh.
        cmd!(sh, "tar --extract --touch --file {archive}")
            .quiet()
            .run()?;
        for file in ["README.md", "LICENSE-MIT", "LICENSE-APACHE"] {
            ensure!(
                sh.path_exists(format!("{name}-{VERSION}/{file}")),
                "{name} has no {file}"
            );
        }
    }
    let folder = sh.current_dir();
    let patch = |name| {
        format!(
            "--config=patch.crates-io.{name}.path=\"{}/{name}-{VERSION}\"",
            folder.display()
        )
    };
    Ok(LIBRARIES.map(patch).into())
}

/// The URL of a new repository of the checkout as it stands, with its uncommitted changes.
fn repository(sh: &Shell) -> Result<String> {
    let (folder, root) = (sh.current_dir().join("repository"), paths::root());
    cmd!(sh, "git init --quiet --bare {folder}").quiet().run()?;
    let git = || cmd!(sh, "git -C {root} --git-dir {folder} --work-tree .").quiet();
    git().args(["add", "--all"]).run()?;
    git()
        .args(["-c", "user.name=xtask", "-c", "user.email=xtask@localhost"])
        .args(["commit", "--quiet", "--no-gpg-sign", "--message=Snapshot"])
        .run()?;
    Ok(format!("file://{}", folder.display()))
}

/// Runs `hello` in a new crate, which gets typed-rdma from `source`.
fn greet(sh: &Shell, name: &str, source: &str, patches: &[String]) -> Result<()> {
    let manifest = Path::new(name).join("Cargo.toml");
    sh.write_file(&manifest, format!("[package]\nname = \"{name}\"\nedition = \"2024\"\n[dependencies]\ntyped-rdma = {source}\n"))?;
    sh.write_file(
        Path::new(name).join("src/main.rs"),
        sh.read_file(paths::root().join("examples/src/bin/hello.rs"))?,
    )?;
    let said = cmd!(
        sh,
        "{CARGO} run --quiet --manifest-path {manifest} {patches...}"
    )
    .read()?;
    ensure!(said == "hello over RDMA", "{name} said {said:?}");
    println!("{name}: {said}");
    Ok(())
}

fn install(sh: &Shell, patches: &[String]) -> Result<()> {
    let package = format!("{EXAMPLES}-{VERSION}");
    cmd!(
        sh,
        "{CARGO} install --quiet --debug --root . --path {package} {patches...}"
    )
    .run()?;
    let tools = sh.current_dir().join("bin");
    cmd!(sh, "{tools}/devinfo -d sim:mlx5")
        .ignore_stdout()
        .run()?;
    cmd!(sh, "{tools}/cm_ping --version").run()?;
    cmd!(sh, "{tools}/rdma_bench --loopback -d sim:mlx5 -n 10")
        .ignore_stdout()
        .run()?;
    for tool in [
        "rc_pingpong",
        "uc_pingpong",
        "ud_pingpong",
        "srq_pingpong",
        "kv_store",
        "page_transfer",
    ] {
        cmd!(sh, "{tools}/{tool} --loopback -d sim:mlx5 -n 10")
            .ignore_stdout()
            .run()?;
    }
    Ok(())
}
