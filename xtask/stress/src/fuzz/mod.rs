//! Coverage-guided fuzzing of what reads bytes from a peer or a device. A panic is a finding.

mod cqes;
mod driver;
mod parsers;
mod stream;

use std::path::Path;

struct Target {
    name: &'static str,
    check: fn(&[u8]),
    /// Well-formed inputs to start from.
    samples: fn() -> Vec<Vec<u8>>,
}

const TARGETS: [Target; 5] = [
    Target {
        name: "stream",
        check: stream::check,
        samples: stream::samples,
    },
    Target {
        name: "packets",
        check: parsers::packet,
        samples: parsers::packets,
    },
    Target {
        name: "cqes",
        check: cqes::check,
        samples: cqes::samples,
    },
    Target {
        name: "exchange",
        check: parsers::handshake,
        samples: parsers::handshakes,
    },
    Target {
        name: "endpoints",
        check: parsers::description,
        samples: parsers::descriptions,
    },
];

/// Runs libFuzzer with `flags`. It keeps its inputs in `corpus`, and ends the process.
pub fn run(name: &str, corpus: &str, flags: &[&str]) {
    let target = TARGETS
        .iter()
        .find(|target| target.name == name)
        .expect("a target's name");
    for (number, sample) in (target.samples)().iter().enumerate() {
        std::fs::write(Path::new(corpus).join(format!("sample-{number}")), sample).unwrap();
    }
    driver::run(target.check, &[&["stress", corpus], flags].concat());
}
