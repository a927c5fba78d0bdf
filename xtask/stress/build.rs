//! Sends the worker's `mmap` and `munmap` calls through `watch/mappings.rs`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-bin=stress=-Wl,--wrap=mmap,--wrap=munmap");
}
