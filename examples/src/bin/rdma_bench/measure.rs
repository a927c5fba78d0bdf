//! The timed loops.

use anyhow::Result;
use std::time::{Duration, Instant};

use crate::end::End;
use crate::plan::{Case, Operation, Plan};
use crate::results::Figures;

/// The peak bandwidth is that of the best of about this many stretches of a run.
const STRETCHES: u64 = 10;

/// Runs one case and checks the data that it moved. Only the client has figures.
pub fn run(end: &mut End, plan: &Plan, case: Case) -> Result<Option<Figures>> {
    let is_client = end.is_client();
    let bounces = case.is_latency && matches!(case.operation, Operation::Send | Operation::Write);
    let data_arrives = bounces || is_client == (case.operation == Operation::Read);
    let receives = if data_arrives && case.operation == Operation::Send {
        plan.iters
    } else {
        0
    };
    end.begin(case, receives)?;

    let figures = if bounces {
        let halves = ping_pong(end, case, plan.iters)?;
        is_client.then(|| Figures::latency(halves))
    } else if !is_client {
        end.complete_until(|end| end.received == receives)?;
        // One-sided requests pass unseen, for as long as they take.
        end.channel.wait_for_peer()?;
        None
    } else if case.is_latency {
        Some(Figures::latency(round_trips(end, case, plan.iters)?))
    } else {
        Some(stream(end, plan, case)?)
    };

    end.meet()?;
    match case.operation {
        Operation::Atomic if data_arrives => end.check_counter(plan.iters)?,
        _ if data_arrives => end.check_inbox()?,
        _ => {}
    }
    // A failed check ends both programs before these figures are printed.
    end.meet()?;
    Ok(figures)
}

/// As in perftest, the latency of a SEND or a WRITE is half of the time until one comes back.
fn ping_pong(end: &mut End, case: Case, iterations: u64) -> Result<Vec<Duration>> {
    let mut halves = Vec::with_capacity(iterations as usize);
    for round in 1..=iterations {
        // It differs from the last round's, and from the zeros that the inbox starts with.
        let mark = (round % 255 + 1) as u8;
        let receive = |end: &mut End| match case.operation {
            Operation::Write => end.wait_for_mark(mark),
            _ => end.complete_until(|end| end.received >= round),
        };
        end.set_mark(mark)?;
        if end.is_client() {
            let start = Instant::now();
            end.post(case, 1, |_| true)?;
            receive(end)?;
            halves.push(start.elapsed() / 2);
        } else {
            receive(end)?;
            end.post(case, 1, |_| true)?;
        }
        end.complete_until(|end| end.completed == round)?;
    }
    Ok(halves)
}

/// The latency of a READ or an atomic is the time until it completes.
fn round_trips(end: &mut End, case: Case, iterations: u64) -> Result<Vec<Duration>> {
    let mut times = Vec::with_capacity(iterations as usize);
    for round in 1..=iterations {
        let start = Instant::now();
        end.post(case, 1, |_| true)?;
        end.complete_until(|end| end.completed == round)?;
        times.push(start.elapsed());
    }
    Ok(times)
}

/// Keeps the send queue full. Each stretch is timed from its first post to its last completion.
fn stream(end: &mut End, plan: &Plan, case: Case) -> Result<Figures> {
    let (total, depth) = (plan.iters, plan.tx_depth as u64);
    let (list, interval) = (u64::from(plan.post_list), plan.signal_interval());
    let stretch = (total / STRETCHES).max(depth).min(total);
    let (mut starts, mut ends) = (Vec::new(), Vec::new());
    let start = Instant::now();
    while end.completed < total {
        let outstanding = end.posted - end.completed;
        let count = list.min(total - end.posted);
        if count > 0 && outstanding + count <= depth {
            if end.posted + count > starts.len() as u64 * stretch {
                starts.push(Instant::now());
            }
            // If no further list would fit, only a completion of this one is sure to make room.
            let last = end.posted + count;
            let must_complete =
                last == total || outstanding + count + list > depth && interval + list > depth;
            end.post(case, count, |posted| {
                posted % interval == 0 || posted == last && must_complete
            })?;
        } else {
            let next = end.completed + 1;
            end.complete_until(|end| end.completed == next)?;
            if next == (ends.len() as u64 + 1) * stretch {
                ends.push(Instant::now());
            }
        }
    }
    let rate = |requests: u64, time: Duration| requests as f64 / time.as_secs_f64();
    let average = rate(total, start.elapsed());
    let rates = starts
        .into_iter()
        .zip(ends)
        .map(|(start, end)| rate(stretch, end - start));
    Ok(Figures::bandwidth(
        case.size,
        average,
        rates.fold(average, f64::max),
    ))
}
