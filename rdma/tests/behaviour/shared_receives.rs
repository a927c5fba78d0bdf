//! Shared receive queues.

use rdma::state::{Rts, SharedRq};
use rdma::transport::{Rc, Ud};
use rdma::*;

use crate::common::*;
use crate::{is, needs};

fn shared<T: transport::CanShareReceives>(host: &Host, depth: usize) -> SharedReceiveQueue<T> {
    host.pd
        .shared_receive_queue(RecvCaps::builder().depth(depth).segments(2).build())
        .unwrap()
}

fn client_of(
    client: &Host,
    server: &Host,
    cq: &CompletionQueue,
    srq: &SharedReceiveQueue<Rc>,
) -> (QueuePair<Rc, Rts>, QueuePair<Rc, Rts, SharedRq>) {
    let qp = server
        .pd
        .queue_pair::<Rc>()
        .send(cq, SendCaps::builder().depth(1).build())
        .shared_recv(cq, srq)
        .create()
        .unwrap();
    join(client.init(8), qp.init(&server.local).unwrap())
}

tests!(
    fn shared_receives_fill_ranges_of_one_region(mut a: Host, mut b: Host) {
        let mut srq = shared::<Rc>(&b, 3);
        let (mut client, mut server) = client_of(&a, &b, &b.cq, &srq);
        let region = b.buffer(900).expose(rights::LocalOnly).unwrap();
        let attached = srq.attach(&region).unwrap();
        let range = |offset, length| attached.range(offset, length).unwrap();
        // Short messages may be left for the CPU to copy, and the ring goes round several times.
        for (seed, length) in (0..).zip([1, 20, 32, 64, 300].repeat(2)) {
            srq.post_recv(range(0, 300), 0).unwrap();
            srq.post_recv(b.buffer(300), 1).unwrap();
            srq.post_recv([range(890, 10), range(300, 290)], 2).unwrap();
            for token in 0..3 {
                let message = a.filled(seed + token, length);
                client.post(SendRequest::new(message)).unwrap();
                a.success(0);
            }
            let done = b.sorted(3);
            assert!(done.iter().all(|done| done.outcome().is_ok()));
            let all = contents(&region);
            assert_eq!(all[..length], pattern(seed, length));
            assert_eq!(
                [&all[890..], &all[300..590]].concat()[..length],
                pattern(seed + 2, length)
            );
        }

        let elsewhere = server.attach(&region).unwrap();
        assert_says(
            srq.post_recv(elsewhere.all(), 0).unwrap_err(),
            &["another queue"],
        );
        server
            .detach(srq.detach(elsewhere).unwrap_err().into_inner())
            .unwrap();
        srq.post_recv(attached.all(), 3).unwrap();
        srq.post_recv(b.buffer(8), 4).unwrap();
        let (error, attached) = srq.detach(attached).unwrap_err().into_parts();
        assert_says(error, &["outstanding"]);
        let region = region.revoke().unwrap_err().into_inner();
        client.post(SendRequest::new(b"last")).unwrap();
        b.success(3);
        srq.detach(attached).unwrap();
        assert!(region.revoke().unwrap().starts_with(b"last"));
    }

    fn queue_pairs_on_two_completion_queues_share_receives_round_many_laps(mut a: Host, b: Host) {
        let mut srq = shared::<Rc>(&b, 5);
        let mut queues = [0, 1].map(|_| b.device.completion_queue(16).unwrap());
        let mut pairs = queues.each_ref().map(|cq| client_of(&a, &b, cq, &srq));
        let pool = b.pd.pool(5, 300).unwrap();
        srq.post_recv_batch((0..5).map(|token| (pool.take().unwrap(), token)))
            .unwrap();
        for round in 0..100 {
            let message = |index: usize| pattern(round + index as u64, round as usize * 3);
            for (index, (client, _)) in pairs.iter_mut().enumerate() {
                client
                    .post(SendRequest::new(a.pd.buffer_from(&message(index)).unwrap()))
                    .unwrap();
                a.success(0);
            }
            // Later receives come back first.
            for index in [1, 0] {
                let received = queues[index].wait(PATIENCE).unwrap().unwrap();
                assert_eq!(
                    (received.queue_pair(), received.outcome().err()),
                    (pairs[index].1.id(), None)
                );
                let (token, buffer) = (received.token(), received.into_buffer().unwrap());
                assert_eq!(buffer[..], message(index));
                assert_eq!(srq.outstanding(), 4);
                srq.post_recv(buffer, token).unwrap();
            }
        }
        let refused = srq.post_recv(b.buffer(1), 9).unwrap_err();
        assert!(
            matches!(refused.kind(), PostErrorKind::QueueFull { depth: 5, .. })
                && refused.into_buffer().is_some()
        );
    }

    fn datagrams_arrive_in_shared_receives(a: Host, mut b: Host) {
        needs::<Ud>(&a)?;
        crate::unless_libhns([&a, &b], |host| {
            let builder = host
                .pd
                .queue_pair::<Ud>()
                .send(&host.cq, SendCaps::default());
            builder
                .shared_recv(&host.cq, &shared::<Ud>(host, 4))
                .create()
        })?;
        let mut srq = shared::<Ud>(&b, 4);
        let server = b.datagrams(
            b.pd.queue_pair()
                .send(&b.cq, SendCaps::default())
                .shared_recv(&b.cq, &srq)
                .create()
                .unwrap(),
        );
        let mut client = a.datagrams(a.builder(16).create().unwrap());
        let to = client.destination(&server.endpoint()).unwrap();
        for token in 0..10 {
            srq.post_recv(Buffers::from([b.buffer(3), b.buffer(97)]), token)
                .unwrap();
            client
                .post(SendRequest::new(a.filled(token, 100)).to(&to))
                .unwrap();
            let received = b.success(token);
            assert_eq!(
                received.datagram().unwrap().sender().number(),
                client.number()
            );
            assert_eq!(
                received
                    .into_buffers()
                    .into_iter()
                    .flat_map(|buffer| buffer.to_vec())
                    .collect::<Vec<_>>(),
                pattern(token, 100)
            );
        }
    }

    fn falling_below_the_limit_raises_an_event(mut a: Host, mut b: Host) {
        let mut srq = shared::<Rc>(&b, 8);
        let (mut client, _server) = client_of(&a, &b, &b.cq, &srq);
        srq.post_recv_batch((0..4).map(|token| ((), token)))
            .unwrap();
        srq.arm_limit(3).unwrap();
        let is_low = |event: &Event| matches!(event, Event::SharedQueueLow { queue, .. } if *queue == srq.id());
        for token in 0..2 {
            assert!(!std::iter::from_fn(|| b.device.poll_event()).any(|event| is_low(&event)));
            client.post(SendRequest::new(())).unwrap();
            a.success(0);
            b.success(token);
        }
        b.event(is_low);
        assert_says(srq.arm_limit(8).unwrap_err(), &["limit of 8", "1 to 7"]);
    }

    fn a_dropped_queue_pairs_message_still_arrives_and_the_rest_return_at_destroy(
        mut a: Host,
        mut b: Host,
    ) {
        let mut srq = shared::<Rc>(&b, 4);
        let (mut client, server) = client_of(&a, &b, &b.cq, &srq);
        srq.post_recv_batch((1..=3).map(|token| (b.buffer(8), token)))
            .unwrap();
        client.post(SendRequest::new(b"last")).unwrap();
        a.success(0);
        let srq = srq.destroy().unwrap_err().into_inner();
        drop(server);
        assert_eq!(b.bytes(1), b"last");
        b.assert_quiet();
        let mut rest = srq.destroy().unwrap();
        rest.sort_by_key(Completion::token);
        let rest: Vec<_> = rest
            .into_iter()
            .map(|left| {
                (
                    left.token(),
                    left.outcome().unwrap_err().cause(),
                    left.into_buffer().is_some(),
                )
            })
            .collect();
        assert_eq!(
            rest,
            [(2, Cause::Cancelled, true), (3, Cause::Cancelled, true)]
        );
    }

    fn a_queue_pair_that_is_dropped_in_mid_message_gives_its_receive_back(a: Host, mut b: Host) {
        const LONG: usize = 2 << 20;
        let mut srq = shared::<Rc>(&b, 2);
        let (mut client, server) = client_of(&a, &b, &b.cq, &srq);
        srq.post_recv(b.buffer(LONG), 1).unwrap();
        srq.arm_limit(1).unwrap();
        client.post(SendRequest::new(a.buffer(LONG))).unwrap();
        b.event(|event| matches!(event, Event::SharedQueueLow { queue, .. } if *queue == srq.id()));
        drop(server);
        // Unlike Linux 6.1, later kernels raise LAST_WQE_REACHED and forget the receive.
        let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
        if is(&b, "rxe") && !release.starts_with("6.1.") {
            eventually(|| {
                b.cq.wait(std::time::Duration::from_millis(100))
                    .unwrap()
                    .is_none()
            });
            let lost = srq.outstanding();
            assert_eq!(srq.destroy().unwrap().len(), lost);
            return Err(format!(
                "this rxe flushes no shared receive; {lost} came back only from destroy"
            ));
        }
        assert_eq!(b.next().into_buffer().unwrap().capacity(), LONG);
        assert_eq!(srq.outstanding(), 0);
    }

    fn a_dropped_completion_queue_gives_a_shared_queue_its_room_back(mut a: Host, b: Host) {
        let mut srq = shared::<Rc>(&b, 1);
        for is_queue_first in [true, false] {
            let cq = b.device.completion_queue(4).unwrap();
            let (mut client, server) = client_of(&a, &b, &cq, &srq);
            srq.post_recv(b.buffer(8), 1).unwrap();
            client.post(SendRequest::new(b"unread")).unwrap();
            a.success(0);
            if is_queue_first {
                drop((cq, server))
            } else {
                drop((server, cq))
            }
            eventually(|| srq.outstanding() == 0);
        }
    }

    fn a_shared_message_from_before_a_reset_says_so(mut a: Host, mut b: Host) {
        let mut srq = shared::<Rc>(&b, 2);
        srq.post_recv_batch((1..=2).map(|token| (b.buffer(8), token)))
            .unwrap();
        let (mut first, server) = client_of(&a, &b, &b.cq, &srq);
        first.post(SendRequest::new(b"first")).unwrap();
        a.success(0);
        let (mut second, server) = join(a.init(8), server.reset().unwrap().init(&b.local).unwrap());
        second.post(SendRequest::new(b"second")).unwrap();
        assert_eq!(
            (
                b.success(1).generation(),
                b.success(2).generation(),
                server.generation()
            ),
            (0, 1, 1)
        );
    }

    fn a_failed_queue_pair_leaves_the_shared_receives_to_the_others(mut a: Host, mut b: Host) {
        let mut srq = shared::<Rc>(&b, 4);
        let ((_, doomed), (mut client, _server)) = (
            client_of(&a, &b, &b.cq, &srq),
            client_of(&a, &b, &b.cq, &srq),
        );
        srq.post_recv(b.buffer(8), 1).unwrap();
        let doomed = doomed.into_errored().unwrap();
        // Soft-RoCE in Linux 6.1 never sends this event.
        if !is(&b, "rxe") {
            b.event(|event| matches!(event, Event::LastReceiveTaken { queue_pair, .. } if *queue_pair == doomed.id()));
        }
        client.post(SendRequest::new(b"alive")).unwrap();
        assert_eq!(b.bytes(1), b"alive");
        a.success(0);
    }

    fn a_shared_queue_reserves_its_depth_once_on_a_completion_queue(a: Host, _b: Host) {
        let (srq, cq) = (
            shared::<Rc>(&a, 100),
            a.device.completion_queue(110).unwrap(),
        );
        let builder =
            a.pd.queue_pair::<Rc>()
                .send(&cq, SendCaps::builder().depth(1).build())
                .shared_recv(&cq, &srq.handle());
        let created: Vec<_> = std::iter::from_fn(|| builder.create().ok()).collect();
        assert_eq!(created.len(), cq.capacity() - 100);
    }
);
