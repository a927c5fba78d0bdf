//! Random async programs, on a fabric's paused clock, with models of what connections promise.

mod connections;
mod streams;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use fastrand::Rng;
use rdma::sim::{Fabric, Faults, Node};

/// No program needs nearly as long, so one that reaches this is stalled.
const LIMIT: Duration = Duration::from_secs(1000);
const FAMILIES: [&str; 3] = ["sim:mlx5", "sim:mlx4", "sim:hns"];

static COUNTS: Mutex<BTreeMap<&str, u64>> = Mutex::new(BTreeMap::new());

fn count(name: &'static str, more: u64) {
    *COUNTS.lock().unwrap().entry(name).or_default() += more;
}

/// Runs a program of each kind for each seed.
pub fn check(seeds: std::ops::Range<u64>) {
    for seed in seeds {
        println!("at the connections of async seed {seed}");
        run(seed, connections::play);
        println!("at the streams of async seed {seed}");
        run(seed, streams::play);
    }
    for (name, count) in COUNTS.lock().unwrap().iter() {
        println!("count {count} {name}");
    }
}

fn run(seed: u64, play: impl AsyncFnOnce(&Fabric, &mut Rng)) {
    let (fabric, mut random) = (Fabric::new(seed), Rng::with_seed(seed));
    fabric.block_on(async {
        let played = tokio::time::timeout(LIMIT, play(&fabric, &mut random)).await;
        played.expect("nothing is stalled for ever");
    });
    count("programs", 1);
}

fn add_node(fabric: &Fabric, random: &mut Rng) -> Node {
    fabric
        .add(FAMILIES[random.usize(..FAMILIES.len())])
        .unwrap()
}

/// Faults that the default retries ride out.
fn set_faults(fabric: &Fabric, random: &mut Rng) {
    let mut some = |most: f64| {
        if random.bool() {
            most * random.f64()
        } else {
            0.0
        }
    };
    let faults = Faults::builder()
        .loss(some(0.03))
        .duplication(some(0.05))
        .reordering(some(0.02))
        .delay(Duration::from_secs_f64(some(0.002)));
    fabric.set_faults(faults.build()).unwrap();
}

/// Usually nothing, and now and then long enough for a connection to go idle.
async fn pause(random: &mut Rng) {
    match random.u32(..100) {
        0 => tokio::time::sleep(Duration::from_millis(random.u64(..2500))).await,
        1..10 => tokio::time::sleep(Duration::from_millis(random.u64(..20))).await,
        10..30 => tokio::task::yield_now().await,
        _ => {}
    }
}

/// A length of any order of size, up to `most`.
fn length(random: &mut Rng, most: usize) -> usize {
    let most = most >> random.u32(..=most.ilog2());
    random.usize(..=most)
}

/// What befalls one connection.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Healthy,
    /// This end drops it while the other may still be sending.
    Dropped(usize),
    Aborted(usize),
    /// The client's machine dies.
    Killed,
}

impl Fate {
    fn choose(random: &mut Rng) -> Self {
        match random.u32(..8) {
            0 => Self::Dropped(random.usize(..2)),
            1 => Self::Aborted(random.usize(..2)),
            2 => Self::Killed,
            _ => Self::Healthy,
        }
    }

    fn is_cut(self) -> bool {
        matches!(self, Self::Aborted(_) | Self::Killed)
    }
}
