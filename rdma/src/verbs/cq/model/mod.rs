//! The real ledger, inbox and consumer under loom, which tries the orders and the stale loads that
//! the memory model allows. `cargo xtask stress` runs this.
#![allow(unsafe_code)]

mod card;

use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::sync::Arc;

use rdma_providers::completion::Side;
use rdma_sys::{Object, Waker};

use self::card::{Card, QUEUE};
use super::Shared;
use super::consumer::Desk;
use crate::datapath::inbox::{Inbox, Room, Ticket};
use crate::datapath::ledger::{Ledger, Slot};
use crate::datapath::pair::Pair;
use crate::device::Device;
use crate::memory::Buffers;
use crate::sim::Fabric;
use crate::verbs::qp::QueuePairId;
use crate::work::completion::{Cause, Completion, Kind};

/// A request's token, its queue pair's id, and how it failed.
type Ending = (u64, u64, Option<Cause>);

/// A queue pair's thread, which plays the device too.
struct Producer {
    device: Device,
    queue: Arc<Shared>,
    card: Card,
}

/// Pairs and completion queues need a kernel object, which the model never uses.
fn any_object(device: &Device) -> Object {
    let domain = device.context().driver.create_domain().unwrap();
    Arc::into_inner(domain.object).unwrap()
}

impl Producer {
    fn pair(&self, id: u64, queue: u32, depth: u32) -> Arc<Pair> {
        Arc::new(Pair {
            id: QueuePairId(id),
            queue,
            send: Ledger::new(depth, 1, u16::MAX, false),
            recv: Ledger::new(0, 1, 0, false),
            shared: None,
            prefixes: None,
            inline_receives: None,
            is_ethernet: Default::default(),
            flushes_on_request: false,
            flush_after_post: Default::default(),
            attachments: Default::default(),
            health: Default::default(),
            object: any_object(&self.device),
            context: self.device.context().clone(),
        })
    }

    fn open(&self, id: u64, depth: u32) -> (Arc<Pair>, Ticket) {
        let (pair, inbox) = (self.pair(id, QUEUE, depth), &self.queue.inbox);
        inbox
            .reserve(&[Room::of(depth.into(), None)], true)
            .unwrap();
        let opened = inbox.open(&pair, Side::Send);
        (pair, opened)
    }
}

/// False if the queue is full.
fn post(pair: &Pair, token: u64, counter: u16) -> bool {
    let mut window = pair.send.window(1);
    let has_room = !window.is_closed();
    if has_room {
        let slot = Slot::new(token, Buffers::new(), Kind::Write, 0).counted(counter);
        // SAFETY: this is the producer, and the window is new and open.
        unsafe { pair.send.push(&mut window, pair.send.head(), slot) };
    }
    has_room
}

/// As `Consumer::poll_one`, which takes only the providers' rings.
fn poll(desk: &mut Desk, ring: &mut Card) -> Option<Completion> {
    if desk.run.is_none()
        && let ControlFlow::Break(polled) = desk.short_way(ring)
    {
        return polled;
    }
    desk.next_of_run().or_else(|| {
        desk.stage(ring);
        desk.staged.take()
    })
}

/// Starts from a queue of `depth` that the consumer knows of, with `posted` requests whose tokens and
/// counters count from 0. Polls twice while `produce` runs, and to the end afterwards. `produce`
/// returns what must come.
fn check(depth: u32, posted: u16, produce: fn(Producer, Arc<Pair>, Ticket) -> Vec<Ending>) {
    let fabric = Fabric::new(1);
    fabric.pause();
    let device = fabric.add("sim:mlx5").unwrap().open().unwrap();
    // The software NIC needs more stack than loom gives.
    let thread = || loom::thread::Builder::new().stack_size(1 << 14);
    let consume = move || {
        let (mut ring, context) = (Card::default(), device.context().clone());
        let channel = context.driver.create_channel().unwrap();
        let waker = Waker::new(channel.as_fd()).unwrap();
        let queue = Arc::new(Shared {
            id: 0,
            inbox: Inbox::new(Box::new(ring.clone()), waker, 4),
            object: Arc::new(any_object(&device)),
            channel,
            context,
        });
        let mut desk = Desk::new(queue.clone());
        let producer = Producer {
            device,
            queue,
            card: ring.clone(),
        };
        let (pair, opened) = producer.open(1, depth);
        assert!((0..posted).all(|counter| post(&pair, counter.into(), counter)));
        assert!(poll(&mut desk, &mut ring).is_none());

        let producer = thread()
            .spawn(move || produce(producer, pair, opened))
            .unwrap();
        let mut polled: Vec<_> = (0..2).filter_map(|_| poll(&mut desk, &mut ring)).collect();
        let expected = producer.join().unwrap();
        polled.extend(std::iter::from_fn(|| poll(&mut desk, &mut ring)));
        let ending = |done: &Completion| {
            let cause = done.outcome().err().map(|failure| failure.cause());
            (done.token(), done.queue_pair().0, cause)
        };
        assert_eq!(polled.iter().map(ending).collect::<Vec<_>>(), expected);
    };
    loom::model(move || thread().spawn(consume.clone()).unwrap().join().unwrap());
}

#[test]
fn a_slot_is_handed_over_and_back() {
    check(1, 1, |mut producer, pair, _| {
        producer.card.complete(0);
        // Lets the consumer go first, so that the slot can have come back.
        loom::thread::yield_now();
        if !post(&pair, 1, 1) {
            return vec![(0, 1, None)];
        }
        producer.card.complete(1);
        vec![(0, 1, None), (1, 1, None)]
    });
}

#[test]
fn one_cqe_hands_over_a_run() {
    check(4, 1, |mut producer, pair, _| {
        assert!(post(&pair, 1, 1));
        producer.card.complete(1);
        assert!(post(&pair, 2, 2));
        vec![(0, 1, None), (1, 1, None)]
    });
}

#[test]
fn a_cqe_from_after_a_reset_never_completes_an_older_request() {
    check(4, 1, |mut producer, pair, _| {
        producer.queue.inbox.reset(&pair, Side::Send);
        assert!(post(&pair, 1, 0));
        producer.card.complete(0);
        vec![(0, 1, Some(Cause::Cancelled)), (1, 1, None)]
    });
}

/// WQEs of several blocks make counters skip, so the new requests' can coincide with the old.
#[test]
fn a_run_from_before_a_reset_never_reaches_past_it() {
    check(8, 1, |mut producer, pair, _| {
        assert!(post(&pair, 1, 3));
        producer.card.complete(3);
        // Lets the consumer see the CQE before the notice.
        loom::thread::yield_now();
        producer.queue.inbox.reset(&pair, Side::Send);
        assert!(post(&pair, 2, 0) && post(&pair, 3, 3));
        vec![(0, 1, None), (1, 1, None)]
    });
}

#[test]
fn an_unplug_cancels_no_request_that_has_a_cqe() {
    check(4, 2, |mut producer, _, _| {
        // Any notice sends the consumer the long way.
        producer
            .queue
            .inbox
            .open(&producer.pair(2, QUEUE + 1, 1), Side::Send);
        loom::thread::yield_now();
        producer.card.complete(0);
        producer.queue.inbox.device_gone();
        vec![(0, 1, None), (1, 1, Some(Cause::DeviceGone))]
    });
}

#[test]
fn a_cqe_from_before_a_reset_never_completes_a_newer_request() {
    check(4, 2, |mut producer, pair, _| {
        producer.card.complete(0);
        producer.queue.inbox.reset(&pair, Side::Send);
        assert!(post(&pair, 2, 0));
        vec![(0, 1, None), (1, 1, Some(Cause::Cancelled))]
    });
}

#[test]
fn a_destroyed_queue_pair_and_the_next_with_its_number_keep_their_own_cqes() {
    check(4, 2, |mut producer, old, opened| {
        producer.card.complete(0);
        producer.queue.inbox.destroyed(&old, Side::Send, opened);
        let (new, _) = producer.open(2, 4);
        assert!(post(&new, 2, 1));
        producer.card.complete(1);
        vec![(0, 1, None), (1, 1, Some(Cause::Cancelled)), (2, 2, None)]
    });
}
