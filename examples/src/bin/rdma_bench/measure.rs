//! The timed loops.

use anyhow::{Result, ensure};
use rdma::rights::Rights;
use rdma_examples::output::note;
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

use crate::end::End;
use crate::plan::{Case, MAX_ITERATIONS, Operation, Plan};
use crate::results::Figures;

/// The peak bandwidth is that of the best of about this many stretches of a round.
const STRETCHES: u64 = 10;
/// A test that runs for a time is made of rounds. They start this short, and double until one takes
/// `ROUND_TIME`.
const FIRST_ROUND: u64 = 8;
const ROUND_TIME: Duration = Duration::from_millis(250);

/// What one end streamed.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Flow {
    requests: u64,
    seconds: f64,
    /// In requests a second.
    peak: f64,
}

impl Flow {
    fn add(&mut self, round: Self) {
        self.requests += round.requests;
        self.seconds += round.seconds;
        self.peak = self.peak.max(round.peak);
    }

    fn average(self) -> f64 {
        match self.requests {
            0 => 0.0,
            requests => requests as f64 / self.seconds,
        }
    }
}

/// All the rounds of a case.
#[derive(Default)]
struct Tally {
    /// This end's, and the peer's.
    flows: [Flow; 2],
    latencies: Vec<Duration>,
    lost: u64,
}

/// Runs one case and checks the data that it moved. Only the client has figures, which come with
/// the number of requests on each queue pair.
pub fn run<R: Rights>(end: &mut End<R>, plan: &Plan, case: Case) -> Result<Option<(u64, Figures)>> {
    let mut tally = Tally::default();
    if !end.is_client() {
        loop {
            match end.exchange(0)? {
                0 => return Ok(None),
                count => round(end, plan, case, count, &mut tally)?,
            }
        }
    }
    let (start, mut done) = (Instant::now(), 0);
    let mut count = plan.duration.map_or(plan.iters, |_| FIRST_ROUND);
    // A failed check ends both programs here, before any figures are printed.
    while end.exchange(count).map(|_| count > 0)? {
        let round_start = Instant::now();
        round(end, plan, case, count, &mut tally)?;
        done += count;
        count = match plan.duration {
            Some(duration) if start.elapsed() < duration => {
                let next = if round_start.elapsed() < ROUND_TIME {
                    2 * count
                } else {
                    count
                };
                next.min(MAX_ITERATIONS - tally.latencies.len() as u64)
            }
            _ => 0,
        };
    }
    let [own, peer] = tally.flows;
    if tally.lost > 0 {
        let (lost, sent) = (tally.lost, own.requests + peer.requests);
        note(format_args!(
            "warning: {lost} of {sent} messages were lost, and count as sent"
        ));
    }
    let figures = match case.is_latency {
        true => Figures::latency(tally.latencies),
        false => Figures::bandwidth(
            case.size,
            own.average() + peer.average(),
            own.peak + peer.peak,
        ),
    };
    Ok(Some((done, figures)))
}

fn round<R: Rights>(
    end: &mut End<R>,
    plan: &Plan,
    case: Case,
    count: u64,
    tally: &mut Tally,
) -> Result<()> {
    ensure!(
        count <= MAX_ITERATIONS,
        "the peer asked for {count} requests"
    );
    let is_client = end.is_client();
    let bounces = case.is_latency && matches!(case.operation, Operation::Send | Operation::Write);
    let both_post = bounces || plan.bidirectional && !case.is_latency;
    let data_arrives = both_post || is_client == (case.operation == Operation::Read);
    let lanes = if case.is_latency { 1 } else { end.lanes.len() };
    let receives = count * u64::from(data_arrives && case.uses_receives);
    end.begin(case, lanes, receives)?;

    let mut flow = Flow::default();
    if bounces {
        tally.latencies.extend(ping_pong(end, case, count)?);
    } else if is_client && case.is_latency {
        tally.latencies.extend(round_trips(end, case, count)?);
    } else if is_client || both_post {
        flow = stream(end, plan, case, count)?;
    }

    let expected = receives * lanes as u64;
    tally.flows[0].add(flow);
    tally.flows[1].add(end.finish(flow, expected)?);
    let lost = expected.saturating_sub(end.received);
    tally.lost += lost + end.exchange(lost)?;
    // Nobody is told of a WRITE that an unreliable stream loses.
    let has_arrived = plan.is_reliable() || bounces || end.received > 0;
    match case.operation {
        Operation::Atomic if data_arrives => end.check_counter(count * lanes as u64),
        _ if data_arrives && has_arrived => end.check_inbox(),
        _ => Ok(()),
    }
}

/// As in perftest, the latency of a SEND or a WRITE is half of the time until one comes back.
fn ping_pong<R: Rights>(end: &mut End<R>, case: Case, iterations: u64) -> Result<Vec<Duration>> {
    let mut halves = Vec::with_capacity(iterations as usize);
    for round in 1..=iterations {
        // It differs from the last round's, and from the zeros that the inbox starts with.
        let mark = (round % 255 + 1) as u8;
        let receive = |end: &mut End<R>| match case.uses_receives {
            true => end.complete_until(|end| end.received >= round),
            false => end.wait_for_mark(mark),
        };
        end.set_mark(mark)?;
        if end.is_client() {
            let start = Instant::now();
            end.post(0, case, 1, |_| true)?;
            receive(end)?;
            halves.push(start.elapsed() / 2);
        } else {
            receive(end)?;
            end.post(0, case, 1, |_| true)?;
        }
        end.complete_until(|end| end.completed == round)?;
    }
    Ok(halves)
}

/// The latency of a READ or an atomic is the time until it completes.
fn round_trips<R: Rights>(end: &mut End<R>, case: Case, iterations: u64) -> Result<Vec<Duration>> {
    let mut times = Vec::with_capacity(iterations as usize);
    for round in 1..=iterations {
        let start = Instant::now();
        end.post(0, case, 1, |_| true)?;
        end.complete_until(|end| end.completed == round)?;
        times.push(start.elapsed());
    }
    Ok(times)
}

/// Keeps every send queue full. Each stretch is timed from its first post to its last completion.
fn stream<R: Rights>(end: &mut End<R>, plan: &Plan, case: Case, each: u64) -> Result<Flow> {
    let (lanes, depth) = (end.lanes.len() as u64, plan.tx_depth as u64);
    let (list, interval) = (u64::from(plan.post_list), plan.signal_interval());
    let total = each * lanes;
    let stretch = (total / STRETCHES).max(depth * lanes).min(total);
    let (mut starts, mut ends, mut posted) = (Vec::new(), Vec::new(), 0);
    let mut fill = |end: &mut End<R>, lane: usize| loop {
        let before = end.lanes[lane].posted;
        let outstanding = before - end.lanes[lane].completed;
        let count = list.min(each - before);
        if count == 0 || outstanding + count > depth {
            return anyhow::Ok(());
        }
        posted += count;
        if posted > starts.len() as u64 * stretch {
            starts.push(Instant::now());
        }
        // If no further list would fit, only a completion of this one is sure to make room.
        let last = before + count;
        let must_complete =
            last == each || outstanding + count + list > depth && interval + list > depth;
        end.post(lane, case, count, |nth| {
            nth % interval == 0 || nth == last && must_complete
        })?;
    };
    let start = Instant::now();
    (0..lanes as usize).try_for_each(|lane| fill(end, lane))?;
    while end.completed < total {
        if let Some(lane) = end.complete_one()? {
            if end.completed == (ends.len() as u64 + 1) * stretch {
                ends.push(Instant::now());
            }
            fill(end, lane)?;
        }
    }
    let seconds = start.elapsed().as_secs_f64();
    let stretches = starts.into_iter().zip(ends);
    let rates = stretches.map(|(start, end)| stretch as f64 / (end - start).as_secs_f64());
    Ok(Flow {
        requests: total,
        seconds,
        peak: rates.fold(total as f64 / seconds, f64::max),
    })
}
