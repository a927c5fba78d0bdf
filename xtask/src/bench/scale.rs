//! Our costs with many queue pairs and regions.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;

use super::program::Program;

pub fn print(ours: &Path, device: &str) -> Result<()> {
    let mut figures: HashMap<_, _> = Program::ours(ours, "crowd", device)
        .instructions()?
        .into_iter()
        .collect();
    figures.extend(Program::ours(ours, "scale", device).values()?);
    let compare = |what: &str, few: &str, many: &str| {
        let (few, many) = (figures[few], figures[many]);
        println!("{what}: {few:.1}, then {many:.1} (ratio {:.2})", many / few);
    };
    compare(
        "instructions a completion, with 1 and 10,000 queue pairs on the queue",
        "one",
        "many",
    );
    compare(
        "microseconds to connect and drop each of 1,000 and 10,000 queue pairs",
        "queue_pairs_1000",
        "queue_pairs_10000",
    );
    compare(
        "microseconds to register and drop each of 1,000 and 10,000 regions",
        "regions_1000",
        "regions_10000",
    );
    println!(
        "heap: {:.0} bytes a queue pair, and {:.0} a slot",
        figures["bytes_per_queue_pair"], figures["bytes_per_slot"]
    );
    Ok(())
}
