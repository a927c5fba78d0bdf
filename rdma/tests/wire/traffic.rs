//! Every RC operation, in both directions, with its data checked.

use rdma::rights::ReadWriteAtomic;
use rdma::state::Rts;
use rdma::transport::Rc;
use rdma::{AtomicRequest, Outcome, QueuePair, ReadRequest, Retries, SendRequest, WriteRequest};

use crate::common::{Host, contents, pattern};

type End<'a> = (&'a mut Host, QueuePair<Rc, Rts>);

/// Connects two hosts, and runs `rounds` rounds each way with messages of up to `longest` bytes.
pub fn exercise(one: &mut Host, other: &mut Host, retries: Retries, longest: usize, rounds: u64) {
    let (first, second) = (one.init::<Rc>(8), other.init::<Rc>(8));
    let (to_first, to_second) = (first.endpoint(), second.endpoint());
    let [first, second] = [(first, to_second), (second, to_first)].map(|(qp, peer)| {
        qp.ready_to_receive(&peer)
            .unwrap()
            .ready_to_send_with(retries)
            .unwrap()
    });
    let (mut one, mut other) = ((one, first), (other, second));
    for round in 0..rounds {
        let length = if round == 0 {
            longest
        } else {
            fastrand::Rng::with_seed(round).usize(1..longest)
        };
        move_bytes(&mut one, &mut other, round, length);
        move_bytes(&mut other, &mut one, !round, length);
        count(&mut one, other.0, round);
        count(&mut other, one.0, round << 40);
    }
}

fn move_bytes((host, qp): &mut End<'_>, (peer, peer_qp): &mut End<'_>, seed: u64, length: usize) {
    let (target, expected) = (
        peer.buffer(length).expose(ReadWriteAtomic).unwrap(),
        pattern(seed, length),
    );
    peer_qp.post_recv(peer.buffer(1), 1).unwrap();
    peer_qp.post_recv(peer.buffer(length), 2).unwrap();
    let write = WriteRequest::new(host.filled(seed, length), target.remote());
    qp.post(write.immediate(0x0102_0304).token(3)).unwrap();
    qp.post(ReadRequest::new(host.buffer(length), target.remote()).token(4))
        .unwrap();
    qp.post(SendRequest::new(host.filled(seed, length)).token(5))
        .unwrap();

    let arrived = peer.success(1).outcome();
    assert!(
        matches!(
            arrived,
            Ok(Outcome::WriteArrived {
                immediate: 0x0102_0304,
                ..
            })
        ),
        "{arrived:?}"
    );
    assert!(contents(&target) == expected, "the WRITE's data differs");
    assert!(peer.bytes(2) == expected, "the SEND's data differs");
    host.success(3);
    assert!(host.bytes(4) == expected, "the READ's data differs");
    host.success(5);
}

fn count((host, qp): &mut End<'_>, peer: &Host, start: u64) {
    const SWAPPED: u64 = 0x1122_3344_5566_7788;
    let counter = peer.buffer(8).expose(ReadWriteAtomic).unwrap();
    counter.store_u64(0, start).unwrap();
    let at = counter.remote();
    qp.post(AtomicRequest::fetch_add(host.buffer(8), at, 5))
        .unwrap();
    qp.post(AtomicRequest::compare_swap(host.buffer(8), at, start, 1))
        .unwrap();
    qp.post(AtomicRequest::compare_swap(
        host.buffer(8),
        at,
        start + 5,
        SWAPPED,
    ))
    .unwrap();
    let found = [(); 3].map(|()| host.success(0).previous_value().unwrap());
    assert_eq!(found, [start, start + 5, start + 5]);
    assert_eq!(counter.load_u64(0).unwrap(), SWAPPED);
}
