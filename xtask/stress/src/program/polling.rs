//! Taking completions and events.

use std::os::fd::AsFd;
use std::time::Duration;

use rdma::{Cause, Completion, CompletionQueue, Event, QueuePairId};

use super::world::{Host, News, World};
use super::{catch, faults, memory, one_in, panic_holding, panic_quietly, pick};

fn news_of(world: &World, queue_pair: QueuePairId) -> News {
    let news = world.news.lock().unwrap();
    news.get(&queue_pair).cloned().unwrap_or_default()
}

pub fn take(world: &World, host: &Host, completion: Completion) {
    let was_seen = world.book().complete(&completion, &world.grants);
    match completion.outcome().map_err(|failure| failure.cause()) {
        Ok(_) if !was_seen => news_of(world, completion.queue_pair()).may_miss.raise(),
        Ok(_) | Err(Cause::Cancelled) => {}
        Err(_) => news_of(world, completion.queue_pair()).failed.raise(),
    }
    memory::recycle(world, host, completion.into_buffers());
}

/// Takes up to `most`, and says how many there were.
#[inline(never)]
pub fn drain(world: &World, host: &Host, cq: &mut CompletionQueue, most: usize) -> usize {
    // The first form folds, and the second takes one at a time.
    let take = |done| take(world, host, done);
    match fastrand::bool() {
        true => cq.poll_up_to(most).map(take).count(),
        false => cq.poll().take(most).map(take).count(),
    }
}

pub fn poll(world: &World) -> Option<()> {
    let host = world.any_host();
    let most = pick(&[1, 3, usize::MAX, usize::MAX]);
    drain(world, host, &mut host.completion_queues.borrow()?.cq, most);
    Some(())
}

pub fn poll_and_panic(world: &World) -> Option<()> {
    let host = world.any_host();
    let mut queue = host.completion_queues.borrow()?;
    if fastrand::bool() {
        catch(|| {
            queue.cq.poll().for_each(|done| {
                take(world, host, done);
                if one_in(2) {
                    panic_quietly();
                }
            })
        });
        return Some(());
    }
    panic_holding(|| {
        let mut completions = queue.cq.poll();
        let first = completions.next();
        if let Some(first) = &first
            && !world.book().complete(first, &world.grants)
        {
            news_of(world, first.queue_pair()).may_miss.raise();
        }
        (first, completions)
    });
    Some(())
}

pub fn poll_and_forget(world: &World) -> Option<()> {
    let host = world.any_host();
    let mut queue = host.completion_queues.borrow()?;
    let mut completions = std::mem::ManuallyDrop::new(queue.cq.poll());
    take(world, host, completions.next()?);
    Some(())
}

/// With one thread, checks that a completion which comes after arming wakes the sleeper.
pub fn sleep(world: &World) -> Option<()> {
    let host = world.any_host();
    let cq = &mut host.completion_queues.borrow()?.cq;
    if world.plan.threads > 1 || world.plan.overcommits || fastrand::bool() {
        let micros = if world.plan.threads > 1 { 100 } else { 0 };
        if let Ok(Some(completion)) = cq.wait(Duration::from_micros(micros)) {
            take(world, host, completion);
        }
        return Some(());
    }
    cq.arm().ok()?;
    drain(world, host, cq, usize::MAX);
    faults::run(world);
    let [woken] = rdma_sys::wait([cq.as_fd()], Some(Duration::ZERO)).unwrap();
    let arrived = drain(world, host, cq, usize::MAX);
    assert!(woken || arrived == 0, "a completion woke nobody");
    Some(())
}

pub fn read_events_of(world: &World, host: &Host) {
    while let Some(event) = host.device.poll_event() {
        crate::trace!("  {event:?}");
        match event {
            Event::QueuePairFailed { queue_pair, .. } => news_of(world, queue_pair).failed.raise(),
            Event::CompletionQueueFailed { .. } => {
                assert!(world.plan.overcommits, "a completion queue overflowed");
            }
            _ => {}
        }
    }
}

pub fn read_events(world: &World) -> Option<()> {
    read_events_of(world, world.any_host());
    Some(())
}
