//! Sends the worker's `mmap` and `munmap` calls through `watch/mappings.rs`, and links libFuzzer.

fn main() {
    println!("cargo::rerun-if-env-changed=LIBFUZZER");
    println!("cargo::rustc-link-arg-bins=-Wl,--wrap=mmap,--wrap=munmap");
    if let Ok(archive) = std::env::var("LIBFUZZER") {
        for argument in [&archive, "-l:libstdc++.so.6", "-lm", "-lc"] {
            println!("cargo::rustc-link-arg-bins={argument}");
        }
    }
}
