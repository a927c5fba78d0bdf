//! Mistakes that must not compile. Each has a twin that differs as little as it can, and does.
//!
//! The messages are those of the newest Rust; `TRYBUILD=overwrite` records them again.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

fn cases(folder: &str) -> BTreeSet<String> {
    let entries = fs::read_dir(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/mistakes")
            .join(folder),
    );
    let names = entries
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.ends_with(".rs")).collect()
}

#[test]
fn every_mistake_has_a_twin() {
    assert_eq!(cases("refused"), cases("twins"));
}

#[test]
#[cfg_attr(qemu_user, ignore = "it runs the compiler")]
fn mistakes_are_refused_with_their_messages_and_their_twins_compile() {
    let cases = trybuild::TestCases::new();
    cases.compile_fail("tests/mistakes/refused/*.rs");
    cases.pass("tests/mistakes/twins/*.rs");
}
