//! WQEs of several blocks, counters that wrap, and the sizes that a ring can have.

use rdma::rights::ReadWrite;
use rdma::sim::Fabric;
use rdma::transport::{Rc, Ud};
use rdma::{Error, InlineScatter, SendRequest, WriteRequest};

use crate::common::{Host, join};
use crate::rig::{Rig, contents, next, pattern, receives, sends, variants};

#[test]
fn inline_data_of_any_length_survives_the_end_of_the_ring() {
    for name in variants() {
        let mut rig = Rig::new(name, 4, false);
        // One WQE can fill this ring, so most of these wrap.
        let (mut qp, mut peer) = rig.connect(sends(1, 1, 972), receives(1, 1), InlineScatter::Off);
        let mut buffer = rig.buffer(972);
        for length in (1..=130).chain((131..=972).step_by(29)) {
            let bytes = pattern(length, length);
            peer.post_recv(buffer, 0).unwrap();
            qp.post(SendRequest::new(&bytes[..])).unwrap();
            buffer = next(&mut rig.responder).into_buffer().unwrap();
            assert_eq!(*buffer, bytes, "{name}");
            next(&mut rig.requester);
        }
    }
}

#[test]
fn a_full_queue_of_long_segment_lists_survives_the_end_of_the_ring() {
    const DEPTH: usize = 4;
    for name in variants() {
        let mut rig = Rig::new(name, 8, false);
        let caps = sends(DEPTH, 30, 0);
        let (mut qp, _peer) = rig.connect(caps, receives(1, 1), InlineScatter::Off);
        let target = rig.buffer(DEPTH * 90).expose(ReadWrite).unwrap();
        for segments in 1..=30 {
            let bytes = pattern(segments, DEPTH * 90);
            let mut batch = qp.batch();
            for (index, message) in bytes.chunks(90).enumerate() {
                let to = target.remote().slice(index * 90, 90).unwrap();
                // A short one now and then moves where the others start.
                let count = if index == segments % 7 { 1 } else { segments };
                batch
                    .post(WriteRequest::new(rig.split(message, count), to))
                    .unwrap();
            }
            assert_eq!(batch.submit(), DEPTH);
            (0..DEPTH).for_each(|_| drop(next(&mut rig.requester)));
            let mut written = vec![0; bytes.len()];
            target.copy_out(0, &mut written).unwrap();
            assert_eq!(written, bytes, "{name}, {segments} segments");
        }
    }
}

#[test]
fn a_datagram_s_payload_can_start_at_the_start_of_the_ring() {
    for name in variants() {
        let mut rig = Rig::new(name, 4, false);
        let [mut qp, mut peer] = [&rig.requester, &rig.responder].map(|cq| {
            let builder = rig.pd.queue_pair::<Ud>().send(cq, sends(1, 8, 124));
            let created = builder.recv(cq, receives(1, 1)).create().unwrap();
            let ready = created
                .init(&rig.local)
                .unwrap()
                .ready_to_receive()
                .unwrap();
            ready.ready_to_send().unwrap()
        });
        let destination = qp.destination(&peer.endpoint()).unwrap();
        // Each takes three of the ring's four blocks, so each kind starts at every block.
        for round in 0..8 {
            let bytes = pattern(round, 124);
            peer.post_recv(rig.buffer(124), 0).unwrap();
            match round / 4 {
                0 => qp.post(SendRequest::new(&bytes[..]).to(&destination)),
                _ => qp.post(SendRequest::new(rig.split(&bytes, 8)).to(&destination)),
            }
            .unwrap();
            assert_eq!(contents(next(&mut rig.responder)), bytes, "{name}");
            next(&mut rig.requester);
        }
    }
}

#[test]
fn the_send_counter_can_overflow_inside_a_wqe() {
    const DEPTH: u64 = 64;
    const BLOCKS_EACH: u64 = 15;
    let mut rig = Rig::new("sim:mlx5", 128, false);
    let (mut qp, _peer) = rig.connect(
        sends(DEPTH as usize, 1, 924),
        receives(1, 1),
        InlineScatter::Off,
    );
    let target = rig.buffer(DEPTH as usize * 924).expose(ReadWrite).unwrap();
    for round in 0..=(1 << 16) / (DEPTH * BLOCKS_EACH) + 1 {
        let bytes = pattern(round as usize, target.len());
        for (token, message) in (0..).zip(bytes.chunks(924)) {
            let to = target.remote().slice(token as usize * 924, 924).unwrap();
            qp.post(WriteRequest::new(message, to).token(token))
                .unwrap();
        }
        (0..DEPTH).for_each(|token| assert_eq!(next(&mut rig.requester).token(), token));
        let mut written = vec![0; bytes.len()];
        target.copy_out(0, &mut written).unwrap();
        assert!(written == bytes, "round {round}");
    }
}

#[test]
fn shared_receives_that_finish_out_of_order_are_all_reused() {
    const DEPTH: u64 = 7;
    for name in variants() {
        let mut rig = Rig::new(name, 32, false);
        let mut srq = rig
            .pd
            .shared_receive_queue::<Rc>(receives(DEPTH as usize, 1))
            .unwrap();
        let mut cqs = [(); 2].map(|()| rig.device.completion_queue(16).unwrap());
        let mut connections = cqs.each_ref().map(|cq| {
            let builder = || {
                rig.pd
                    .queue_pair::<Rc>()
                    .send(&rig.requester, sends(1, 1, 64))
            };
            let qp = builder()
                .recv(&rig.requester, receives(1, 1))
                .create()
                .unwrap();
            let peer = builder().shared_recv(cq, &srq).create().unwrap();
            join(qp.init(&rig.local).unwrap(), peer.init(&rig.local).unwrap())
        });
        (0..DEPTH).for_each(|token| srq.post_recv(rig.buffer(64), token).unwrap());

        // Completions wait in two queues, which are polled at random.
        let (mut random, mut waiting) = (fastrand::Rng::with_seed(5), [Vec::new(), Vec::new()]);
        let (mut sent, mut posted) = (0, DEPTH);
        while sent < 200 {
            let side = random.usize(..2);
            if sent < posted && random.u8(..3) > 0 {
                let bytes = pattern(sent as usize, 64);
                connections[side]
                    .0
                    .post(SendRequest::new(&bytes[..]))
                    .unwrap();
                next(&mut rig.requester);
                waiting[side].push(sent);
                sent += 1;
            } else {
                for token in std::mem::take(&mut waiting[side]) {
                    let completion = next(&mut cqs[side]);
                    assert_eq!(completion.token(), token, "{name}");
                    assert_eq!(contents(completion), pattern(token as usize, 64), "{name}");
                }
                while srq.outstanding() < DEPTH as usize {
                    srq.post_recv(rig.buffer(64), posted).unwrap();
                    posted += 1;
                }
            }
        }
    }
}

#[test]
fn a_send_queue_that_the_device_cannot_have_is_refused_with_the_limit() {
    let rig = Rig::new("sim:mlx5", 1, false);
    let limit = |caps| {
        let builder = rig
            .pd
            .queue_pair::<Rc>()
            .overcommit()
            .send(&rig.requester, caps);
        match builder.recv(&rig.requester, receives(1, 1)).create() {
            Ok(_) => None,
            Err(Error::OutOfRange { most, .. }) => Some(most),
            Err(error) => panic!("{error}"),
        }
    };
    // A WQE's size field stops at 63 units of 16 bytes, and a ring at 32,768 blocks of 64.
    assert_eq!(
        [972, 973].map(|inline| limit(sends(1, 1, inline))),
        [None, Some(972)]
    );
    assert_eq!(limit(sends(32_768, 2, 28)), None);
    assert_eq!(limit(sends(32_768, 2, 29)), Some(16_384));
    assert_eq!(limit(sends(4_097, 30, 0)), Some(4_096));
}

#[test]
fn a_cqe_from_two_resets_ago_completes_none_of_the_requests_since() {
    let fabric = Fabric::new(1);
    fabric.pause();
    let mut host = Host::new(fabric.add("sim:mlx5").unwrap().open().unwrap());
    let target = host.buffer(256).expose(ReadWrite).unwrap();
    let write =
        |bytes: &'static [u8], token| WriteRequest::new(bytes, target.remote()).token(token);
    let builder = host.builder::<Rc>(8).send(&host.cq, sends(8, 1, 220));
    let mut qp = builder.create().unwrap();
    // Their counters are 0 and 4, then 0, 3 and 4. Only the first connection's run.
    let first = vec![write(&[1; 200], 0), write(&[1; 8], 1)];
    let second = vec![write(&[2; 150], 2), write(&[2; 8], 3), write(&[2; 8], 4)];
    for (runs, requests) in [(true, first), (false, second)] {
        let (mut connected, _peer) = join(qp.init(&host.local).unwrap(), host.init(1));
        connected.post_batch(requests).unwrap();
        if runs {
            fabric.run_until_idle();
        }
        qp = connected.reset().unwrap();
    }
    let succeeded: Vec<_> = host.cq.poll().map(|done| done.outcome().is_ok()).collect();
    assert_eq!(succeeded, [true, true, false, false, false]);
}
