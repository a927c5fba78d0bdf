//! Payloads that the device leaves in CQEs. Every ring here has four entries, so each test wraps
//! it many times. Before version 64, rdma-core copied the wrong bytes from 128-byte CQEs.

use rdma::rights::{LocalOnly, ReadOnly, ReadWriteAtomic};
use rdma::transport::Rc;
use rdma::{AtomicRequest, InlineScatter, ReadRequest, SendRequest};

use crate::common::join;
use crate::rig::{Connection, Rig, contents, next, pattern, receives, sends};

/// Past both of the limits, which are 32 and 64.
const LONGEST: usize = 70;

/// A rig for each CQE version and size, and the most that its CQEs hold.
fn rigs() -> impl Iterator<Item = (Rig, usize)> {
    let sizes =
        |name| [(false, 32), (true, 64)].map(|(wide, most)| (Rig::new(name, 3, wide), most));
    ["sim:mlx5", "sim:mlx5,cqe-version=0"]
        .into_iter()
        .flat_map(sizes)
}

fn connect(rig: &Rig, scatter: InlineScatter) -> (Connection, Connection) {
    rig.connect(sends(2, 3, LONGEST), receives(1, 3), scatter)
}

#[test]
fn reads_of_every_length_arrive_in_one_buffer_or_three() {
    for (mut rig, most) in rigs() {
        let (mut qp, _peer) = connect(&rig, InlineScatter::ReceivesAndReads);
        let source = rig.buffer(LONGEST).expose(ReadOnly).unwrap();
        for (length, count) in
            (1..=LONGEST).flat_map(|length| [(length, 1), (length, length.min(3))])
        {
            let bytes = pattern(length + count, length);
            source.copy_in(0, &bytes).unwrap();
            let (into, from) = (rig.split(&vec![0; length], count), source.remote());
            qp.post(ReadRequest::new(into, from.slice(0, length).unwrap()))
                .unwrap();
            assert_eq!(
                contents(next(&mut rig.requester)),
                bytes,
                "CQEs that hold {most}"
            );
        }
    }
}

#[test]
fn atomics_return_the_previous_value() {
    const STEP: u64 = 0x0102_0304_0506_0708;
    for (mut rig, most) in rigs() {
        let (mut qp, _peer) = connect(&rig, InlineScatter::ReceivesAndReads);
        let word = rig.buffer(8).expose(ReadWriteAtomic).unwrap();
        word.store_u64(0, STEP).unwrap();
        for round in 1..=12 {
            let (into, at, value) = (rig.buffer(8), word.remote(), round * STEP);
            let request = match round % 3 {
                0 => AtomicRequest::compare_swap(into, at, value, value + STEP),
                _ => AtomicRequest::fetch_add(into, at, STEP),
            };
            qp.post(request).unwrap();
            let previous = next(&mut rig.requester).previous_value();
            assert_eq!(previous, Some(value), "CQEs that hold {most}");
        }
    }
}

#[test]
fn receives_of_every_length_arrive_in_one_buffer_or_three() {
    for (mut rig, most) in rigs() {
        let (mut qp, mut peer) = connect(&rig, InlineScatter::Receives);
        for (length, count) in (1..=LONGEST).flat_map(|length| [(length, 1), (length, 3)]) {
            let bytes = pattern(length + count, length);
            peer.post_recv(rig.split(&[0; LONGEST], count), 0).unwrap();
            let request = SendRequest::new(&bytes[..]);
            qp.post(if count == 1 {
                request
            } else {
                request.immediate(7)
            })
            .unwrap();
            assert_eq!(
                contents(next(&mut rig.responder)),
                bytes,
                "CQEs that hold {most}"
            );
            next(&mut rig.requester);
        }
    }
}

#[test]
fn shared_receives_of_every_length_arrive() {
    for (mut rig, most) in rigs() {
        let mut srq = rig.pd.shared_receive_queue::<Rc>(receives(2, 1)).unwrap();
        let [qp, peer] = [&rig.requester, &rig.responder].map(|cq| {
            let builder = rig.pd.queue_pair::<Rc>().send(cq, sends(1, 1, LONGEST));
            builder
                .shared_recv(cq, &srq)
                .create()
                .unwrap()
                .init(&rig.local)
                .unwrap()
        });
        let (mut qp, _peer) = join(qp, peer);
        for length in 1..=LONGEST {
            let bytes = pattern(length, length);
            srq.post_recv(rig.buffer(LONGEST), 0).unwrap();
            qp.post(SendRequest::new(&bytes[..])).unwrap();
            assert_eq!(
                contents(next(&mut rig.responder)),
                bytes,
                "CQEs that hold {most}"
            );
            next(&mut rig.requester);
        }
    }
}

/// Also shows that the tests above do go through CQEs.
#[test]
fn a_payload_reaches_memory_only_at_the_poll_exactly_when_it_fits_a_cqe_and_may_go_there() {
    use InlineScatter::*;
    for (scatter, for_receives, for_reads) in [
        (Off, false, false),
        (Receives, true, false),
        (ReceivesAndReads, true, true),
    ] {
        for (mut rig, most) in rigs() {
            let (mut qp, mut peer) = connect(&rig, scatter);
            for length in [most, most + 1] {
                let bytes = pattern(length, length);
                let source = rig
                    .pd
                    .buffer_from(&bytes)
                    .unwrap()
                    .expose(ReadOnly)
                    .unwrap();
                let sink = rig.buffer(length).expose(LocalOnly).unwrap();
                let take_arrival = || {
                    let mut seen = vec![0; length];
                    sink.copy_out(0, &mut seen).unwrap();
                    sink.copy_in(0, &vec![0; length]).unwrap();
                    seen == bytes
                };
                let case = format!("{scatter:?}, {length} bytes");

                // Once the SEND is acknowledged, its receive has a CQE.
                let into = peer.attach(&sink).unwrap();
                peer.post_recv(into.all(), 0).unwrap();
                qp.post(SendRequest::new(&bytes[..])).unwrap();
                next(&mut rig.requester);
                let is_held = for_receives && length <= most;
                assert_eq!(
                    take_arrival(),
                    !is_held,
                    "before the receive's poll: {case}"
                );
                next(&mut rig.responder);
                assert_eq!(take_arrival(), is_held, "after the receive's poll: {case}");

                // Once a fenced SEND has arrived, the READ before it has a CQE.
                let into = qp.attach(&sink).unwrap();
                peer.post_recv((), 0).unwrap();
                qp.post(ReadRequest::new(into.all(), source.remote()))
                    .unwrap();
                qp.post(SendRequest::new(()).fenced()).unwrap();
                next(&mut rig.responder);
                let is_held = for_reads && length <= most;
                assert_eq!(take_arrival(), !is_held, "before the READ's poll: {case}");
                next(&mut rig.requester);
                assert_eq!(take_arrival(), is_held, "after the READ's poll: {case}");
                next(&mut rig.requester);
            }
        }
    }
}
