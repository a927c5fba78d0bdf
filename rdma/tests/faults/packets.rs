//! Lost, duplicated, reordered and delayed packets.

use std::time::{Duration, Instant};

use rdma::rights::ReadWriteAtomic;
use rdma::sim::{Fabric, Faults};
use rdma::transport::{Uc, Ud};
use rdma::{AtomicRequest, Outcome, ReadRequest, SendRequest, WriteRequest};

use crate::rig::{AGES, DEPTH, Rig, on_every_variant, pattern};

/// With the MTU of 256 that these tests use, most messages take a few packets.
const LONGEST: usize = 1000;

fn small_mtu(family: &str, seed: u64) -> Rig {
    Rig::new(&format!("sim:{family},mtu=352"), seed)
}

fn message(number: u64) -> Vec<u8> {
    pattern(number, (number * 97) as usize % LONGEST)
}

/// Sends `count` messages, checks each as it arrives, and calls `wait` to let the fabric work.
fn stream(rig: &mut Rig, count: u64, wait: impl Fn(&Fabric)) {
    let [mut sender, mut receiver] = rig.connect();
    let pools = [&rig.client, &rig.server].map(|host| host.pd.pool(DEPTH, LONGEST).unwrap());
    let (mut posted, mut sent, mut received) = (0, 0, 0);
    let mut last_progress = Instant::now();
    while sent < count || received < count {
        while let Some(buffer) = pools[1].take() {
            receiver.post_recv(buffer, 0).unwrap();
        }
        while posted < count
            && let Some(mut buffer) = pools[0].take()
        {
            buffer.clear();
            buffer.extend_from_slice(&message(posted)).unwrap();
            sender
                .post(
                    SendRequest::new(buffer)
                        .token(posted)
                        .immediate(posted as u32),
                )
                .unwrap();
            posted += 1;
        }
        wait(&rig.fabric);
        for completion in rig.client.cq.poll() {
            assert_eq!(
                (completion.token(), completion.outcome()),
                (sent, Ok(Outcome::Sent))
            );
            sent += 1;
        }
        for completion in rig.server.cq.poll() {
            let Ok(Outcome::Received { immediate, .. }) = completion.outcome() else {
                panic!("{completion:?}");
            };
            assert_eq!(immediate, Some(received as u32));
            assert_eq!(*completion.into_buffer().unwrap(), message(received)[..]);
            (received, last_progress) = (received + 1, Instant::now());
        }
        assert!(
            last_progress.elapsed() < Duration::from_secs(120),
            "stuck at {received}"
        );
    }
    rig.fabric.run_for(AGES);
    assert_eq!(
        (rig.client.results(), rig.server.results()),
        (vec![], vec![])
    );
}

#[test]
fn messages_arrive_once_in_order_and_intact_under_loss_duplication_and_reordering() {
    let count = std::env::var("RDMA_FAULT_MESSAGES").map_or(3000, |count| {
        count
            .trim()
            .parse()
            .expect("RDMA_FAULT_MESSAGES must be a whole number")
    });
    for (seed, family) in (0..).zip(["mlx5", "mlx4", "hns"]) {
        let mut rig = small_mtu(family, seed);
        rig.spoil();
        stream(&mut rig, count, |fabric| {
            fabric.run_for(Duration::from_millis(5))
        });
    }
}

#[test]
fn the_fabrics_own_thread_recovers_from_loss_too() {
    on_every_variant(|mut rig| {
        rig.spoil();
        rig.fabric.resume();
        stream(&mut rig, 200, |_| {
            std::thread::sleep(Duration::from_millis(1))
        });
    });
}

#[test]
fn writes_and_reads_of_many_packets_stay_intact_under_loss() {
    const BYTES: usize = 40_000;
    for (seed, family) in (0..30).zip(["mlx5", "mlx4", "hns"].iter().cycle()) {
        let mut rig = small_mtu(family, seed);
        let [mut qp, _server] = rig.connect();
        let target = rig
            .server
            .pd
            .buffer(BYTES)
            .unwrap()
            .expose(ReadWriteAtomic)
            .unwrap();
        let (pd, data) = (&rig.client.pd, pattern(seed, BYTES));
        rig.spoil();
        qp.post(WriteRequest::new(
            pd.buffer_from(&data).unwrap(),
            target.remote(),
        ))
        .unwrap();
        for _ in 0..3 {
            qp.post(ReadRequest::new(pd.buffer(BYTES).unwrap(), target.remote()))
                .unwrap();
        }
        // Without the fence this could overtake the READs, or their retries.
        qp.post(WriteRequest::new(pd.buffer_from(&data).unwrap(), target.remote()).fenced())
            .unwrap();
        rig.fabric.run_for(AGES);
        let completions = rig.client.completions();
        assert_eq!(completions.len(), 5);
        for completion in completions {
            completion.outcome().unwrap();
            assert!(*completion.into_buffer().unwrap() == data[..]);
        }
    }
}

#[test]
fn a_fenced_write_waits_for_the_read_before_it() {
    on_every_variant(|mut rig| {
        let [mut qp, _server] = rig.connect();
        let target = rig
            .server
            .pd
            .buffer_from(b"old")
            .unwrap()
            .expose(ReadWriteAtomic)
            .unwrap();
        qp.post(ReadRequest::new(
            rig.client.pd.buffer(3).unwrap(),
            target.remote(),
        ))
        .unwrap();
        qp.post(WriteRequest::new(b"new", target.remote()).fenced())
            .unwrap();
        rig.fabric.run_until_idle();
        let read = rig.client.completions().remove(0).into_buffer().unwrap();
        let mut now = [0; 3];
        target.copy_out(0, &mut now).unwrap();
        assert_eq!((&*read, &now), (&b"old"[..], b"new"));
    });
}

#[test]
fn an_atomic_takes_effect_once_however_often_its_packets_are_repeated() {
    on_every_variant(|mut rig| {
        let [mut qp, _server] = rig.connect();
        let counter = rig
            .server
            .pd
            .buffer(8)
            .unwrap()
            .expose(ReadWriteAtomic)
            .unwrap();
        let (results, mut found) = (rig.client.pd.pool(DEPTH, 8).unwrap(), Vec::new());
        rig.spoil();
        for _ in 0..5 {
            while let Some(result) = results.take() {
                qp.post(AtomicRequest::fetch_add(result, counter.remote(), 1))
                    .unwrap();
            }
            rig.fabric.run_for(AGES);
            found.extend(
                rig.client
                    .cq
                    .poll()
                    .map(|done| done.previous_value().unwrap()),
            );
        }
        assert_eq!(found, Vec::from_iter(0..5 * DEPTH as u64));
        assert_eq!(counter.load_u64(0).unwrap(), 5 * DEPTH as u64);
    });
}

#[test]
fn uc_loses_whole_messages_and_never_delivers_part_of_one() {
    for family in ["mlx5", "mlx4"] {
        let mut rig = small_mtu(family, 1);
        let [sender, mut receiver] = rig.pair::<Uc>();
        let mut sender = sender.ready_to_send().unwrap();
        rig.spoil();
        for number in 0..DEPTH as u64 {
            receiver
                .post_recv(rig.server.pd.buffer(LONGEST).unwrap(), 0)
                .unwrap();
            let buffer = rig
                .client
                .pd
                .buffer_from(&pattern(number, LONGEST))
                .unwrap();
            sender
                .post(SendRequest::new(buffer).immediate(number as u32))
                .unwrap();
        }
        rig.fabric.run_for(AGES);
        assert_eq!(rig.client.results(), [(0, None); DEPTH]);
        let arrived = rig.server.completions();
        assert!(
            (DEPTH / 4..DEPTH).contains(&arrived.len()),
            "{}",
            arrived.len()
        );
        for completion in arrived {
            let Ok(Outcome::Received {
                immediate: Some(number),
                ..
            }) = completion.outcome()
            else {
                panic!("{completion:?}");
            };
            assert_eq!(
                *completion.into_buffer().unwrap(),
                pattern(number.into(), LONGEST)[..]
            );
        }
    }
}

/// Which of 30 datagrams arrive, in their order of arrival.
fn datagrams(family: &str, seed: u64, faults: Faults) -> Vec<u8> {
    let mut rig = small_mtu(family, seed);
    let sender = rig.client.queue_pair::<Ud>().ready_to_receive().unwrap();
    let mut sender = sender.ready_to_send().unwrap();
    let mut receiver = rig.server.queue_pair::<Ud>().ready_to_receive().unwrap();
    let destination = sender.destination(&receiver.endpoint()).unwrap();
    for _ in 0..DEPTH {
        receiver
            .post_recv(rig.server.pd.buffer(8).unwrap(), 0)
            .unwrap();
    }
    rig.fabric.set_faults(faults).unwrap();
    for number in 0..30 {
        sender
            .post(SendRequest::new(&[number]).to(&destination))
            .unwrap();
    }
    rig.fabric.run_for(AGES);
    assert_eq!(rig.client.results(), [(0, None); 30]);
    rig.server
        .cq
        .poll()
        .map(|done| done.into_buffer().unwrap()[0])
        .collect()
}

#[test]
fn datagrams_show_each_packet_fault() {
    let all = Vec::from_iter(0..30);
    for family in ["mlx5", "mlx4", "hns"] {
        let run = |faults| datagrams(family, 1, faults);
        assert_eq!(run(Faults::default()), all);
        assert_eq!(run(Faults::builder().loss(1.0).build()), []);
        let twice: Vec<_> = all.iter().flat_map(|number| [*number; 2]).collect();
        assert_eq!(run(Faults::builder().duplication(1.0).build()), twice);
        let mut shuffled = run(Faults::builder().reordering(0.5).build());
        assert_ne!(shuffled, all);
        shuffled.sort();
        assert_eq!(shuffled, all);
    }
}

#[test]
fn the_seed_decides_which_packets_meet_faults() {
    let faults = Faults::builder()
        .loss(0.3)
        .duplication(0.3)
        .reordering(0.3)
        .build();
    assert_eq!(datagrams("mlx5", 1, faults), datagrams("mlx5", 1, faults));
    assert_ne!(datagrams("mlx5", 1, faults), datagrams("mlx5", 2, faults));
}

#[test]
fn a_delay_applies_in_each_direction() {
    const DELAY: Duration = Duration::from_micros(500);
    on_every_variant(|mut rig| {
        let [mut sender, mut receiver] = rig.connect();
        rig.fabric
            .set_faults(Faults::builder().delay(DELAY).build())
            .unwrap();
        receiver
            .post_recv(rig.server.pd.buffer(8).unwrap(), 0)
            .unwrap();
        sender.post(SendRequest::new(b"slow")).unwrap();
        for expected in [(0, 0), (0, 1), (1, 0)] {
            rig.fabric.run_for(DELAY * 3 / 4);
            assert_eq!(
                (rig.client.results().len(), rig.server.results().len()),
                expected
            );
        }
    });
}

#[test]
fn a_probability_outside_0_to_1_is_refused_by_name() {
    for wrong in [5.0, -0.1, f64::NAN] {
        let faults = Faults::builder().duplication(wrong).build();
        let message = Fabric::new(0).set_faults(faults).unwrap_err().to_string();
        assert!(
            message.contains(&format!("duplication of {wrong}")),
            "{message}"
        );
    }
}
