//! Mistakes that must not compile. Each has a twin that differs as little as it can, and does.
//!
//! Each Rust words its messages differently; `TRYBUILD=overwrite` records them again.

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

// This must come first, or `test` does not see it.
#[rustversion::attr(not(stable(1.95)), ignore = "the messages are those of Rust 1.95")]
#[test]
fn mistakes_are_refused_with_their_messages_and_their_twins_compile() {
    let cases = trybuild::TestCases::new();
    cases.compile_fail("tests/mistakes/refused/*.rs");
    cases.compile_fail("tests/mistakes/sealed.rs");
    cases.pass("tests/mistakes/twins/*.rs");
}
