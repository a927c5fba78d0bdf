//! Selective signalling and batches.

use rdma::rights::WriteOnly;
use rdma::transport::Rc;
use rdma::*;

use crate::common::*;

tests!(
    fn unsignalled_requests_complete_with_the_next_signalled_one(mut a: Host, b: Host) {
        let (mut writer, _owner) = connect::<Rc>(&a, &b, 16);
        let target = b.buffer(8).expose(WriteOnly).unwrap();
        for token in 1..=3_u64 {
            writer
                .post(
                    WriteRequest::new(
                        a.pd.buffer_from(&token.to_ne_bytes()).unwrap(),
                        target.remote(),
                    )
                    .token(token)
                    .signaled(false),
                )
                .unwrap();
        }
        eventually(|| target.load_u64(0).unwrap() == 3);
        a.assert_quiet();
        writer
            .post(WriteRequest::new(b"last", target.remote()).token(4))
            .unwrap();
        (1..=3).for_each(|token| assert_eq!(a.bytes(token), token.to_ne_bytes()));
        a.success(4);
    }

    fn a_sender_that_never_signals_never_stalls(mut a: Host, b: Host) {
        let target = b.buffer(8).expose(WriteOnly).unwrap();
        for depth in [1, 2, 5, 16] {
            let (mut writer, _owner) = connect::<Rc>(&a, &b, depth);
            let mut done = 0;
            for token in 0..99 {
                while writer
                    .post(
                        WriteRequest::new(b"x", target.remote())
                            .token(token)
                            .signaled(false),
                    )
                    .is_err()
                {
                    a.success(done);
                    done += 1;
                }
            }
            writer.flush();
            (done..99).for_each(|token| drop(a.success(token)));
            a.assert_quiet();
            assert_eq!(writer.send_room(), depth);
        }
    }

    fn a_batch_that_stops_early_says_how_many_were_posted(mut a: Host, b: Host) {
        let (mut writer, _owner) = connect::<Rc>(&a, &b, 4);
        let target = b.buffer(8).expose(WriteOnly).unwrap();
        let mut batch = writer.batch();
        let refused = (0..9)
            .try_for_each(|token| {
                batch.post(WriteRequest::new(a.buffer(8), target.remote()).token(token))
            })
            .unwrap_err();
        drop(batch);
        assert_eq!((refused.posted(), refused.token()), (4, 4));
        assert!(refused.into_buffer().is_some());
        (0..4).for_each(|token| drop(a.success(token)));

        let refused = writer
            .post_recv_batch((0..9).map(|token| ((), token)))
            .unwrap_err();
        assert_eq!(
            (refused.posted(), refused.token(), writer.recv_room()),
            (4, 4, 0)
        );
    }

    fn a_batch_from_an_iterator_keeps_its_order_and_what_it_did_not_reach(mut a: Host, b: Host) {
        let (mut writer, _owner) = connect::<Rc>(&a, &b, 8);
        let target = b.buffer(12 * 8).expose(WriteOnly).unwrap();
        let write = |token: u64| {
            // Every third has two segments, so the batch changes between the short and the long way.
            let bytes = pattern(token, 8);
            let parts = bytes.chunks(if token.is_multiple_of(3) { 4 } else { 8 });
            let payload: Buffers = parts.map(|part| a.pd.buffer_from(part).unwrap()).collect();
            WriteRequest::new(
                payload,
                target.remote().slice(token as usize * 8, 8).unwrap(),
            )
            .token(token)
        };
        let mut writes = (0..12).map(write).collect::<Vec<_>>().into_iter();
        let refused = writer.post_batch(&mut writes).unwrap_err();
        assert_eq!((refused.posted(), refused.token(), writes.len()), (8, 8, 3));
        (0..8).for_each(|token| assert_eq!(a.bytes(token), pattern(token, 8)));
        assert_eq!(writer.post_batch(writes).unwrap(), 3);
        (9..12).for_each(|token| drop(a.success(token)));
        let expected = (0..12).flat_map(|token| {
            if token == 8 {
                vec![0; 8]
            } else {
                pattern(token, 8)
            }
        });
        assert_eq!(contents(&target), expected.collect::<Vec<_>>());
    }

    fn a_leaked_iterator_or_a_panic_loses_nothing_and_repeats_nothing(mut a: Host, b: Host) {
        let (mut writer, _owner) = connect::<Rc>(&a, &b, 16);
        let target = b.buffer(8).expose(WriteOnly).unwrap();
        let mut batch = writer.batch();
        (0..6).for_each(|token| {
            batch
                .post(WriteRequest::new(a.buffer(8), target.remote()).token(token))
                .unwrap()
        });
        batch.submit();
        a.success(0);
        let mut leaked = std::mem::ManuallyDrop::new(a.cq.poll());
        assert_eq!(leaked.next().unwrap().token(), 1);
        let poll = || {
            let mut completions = a.cq.poll();
            std::panic::resume_unwind(Box::new(completions.next().unwrap().token()))
        };
        let token = std::panic::catch_unwind(std::panic::AssertUnwindSafe(poll)).unwrap_err();
        assert_eq!(token.downcast_ref(), Some(&2_u64));
        (3..6).for_each(|token| drop(a.success(token)));
        a.assert_quiet();
    }

    fn a_leaked_batch_stops_its_queue_and_gives_its_buffers_back_at_a_reset(mut a: Host, b: Host) {
        let (mut writer, _owner) = connect::<Rc>(&a, &b, 16);
        let target = b.buffer(8).expose(WriteOnly).unwrap();
        let mut batch = writer.batch();
        (0..2).for_each(|token| {
            batch
                .post(WriteRequest::new(a.buffer(8), target.remote()).token(token))
                .unwrap()
        });
        std::mem::forget(batch);
        let write = || WriteRequest::new(b"too late", target.remote());
        assert_eq!(
            writer.post(write()).unwrap_err().kind(),
            PostErrorKind::BatchLeaked
        );
        assert_eq!(
            writer.post_batch([write()]).unwrap_err().kind(),
            PostErrorKind::BatchLeaked
        );
        writer.flush();
        a.assert_quiet();
        let (mut writer, _owner) = join(writer.reset().unwrap().init(&a.local).unwrap(), b.init(4));
        (0..2).for_each(|token| assert_eq!(a.failure(token).cause(), Cause::Cancelled));
        writer
            .post(WriteRequest::new(b"again...", target.remote()).token(2))
            .unwrap();
        a.success(2);
        assert_eq!(contents(&target), b"again...");
    }

    fn a_run_retires_requests_that_own_nothing_and_ends_at_each_buffer(mut a: Host, b: Host) {
        let (mut qp, _peer) = connect::<Rc>(&a, &b, 64);
        let target = b.buffer(8).expose(rights::WriteOnly).unwrap();
        let to = target.remote();
        // Each round starts at another slot, and the odd ones end in a flush.
        for round in 0..12 {
            let mut batch = qp.batch();
            for token in 0..19 {
                match token {
                    0 | 9 => batch.post(WriteRequest::new(a.filled(1, 8), to).token(token)),
                    18 => batch.post(
                        WriteRequest::new(b"x", to)
                            .token(token)
                            .signaled(round % 2 == 0),
                    ),
                    _ => batch.post(WriteRequest::new(b"x", to).token(token)),
                }
                .unwrap();
            }
            batch.submit();
            qp.flush();
            let mut runs = Vec::new();
            eventually(|| {
                runs.extend(a.cq.poll_run().map(|run| {
                    run.last().outcome().unwrap();
                    (
                        run.requests(),
                        run.last().token(),
                        run.into_last().into_buffer().is_some(),
                    )
                }));
                qp.send_room() == 64
            });
            assert_eq!(runs, [(1, 0, true), (9, 9, true), (9, 18, false)]);
        }
    }

    fn a_failed_request_is_a_run_of_its_own(mut a: Host, b: Host) {
        let (mut qp, _peer) = connect::<Rc>(&a, &b, 16);
        let target = b.buffer(8).expose(rights::WriteOnly).unwrap();
        let revoked = b.buffer(8).expose(rights::WriteOnly).unwrap().remote();
        let to = |token| if token == 4 { revoked } else { target.remote() };
        qp.post_batch((0..6).map(|token| WriteRequest::new(b"x", to(token)).token(token)))
            .unwrap();
        let mut runs = Vec::new();
        eventually(|| {
            let run = a.cq.poll_run();
            runs.extend(run.map(|run| {
                (
                    run.requests(),
                    run.last().token(),
                    run.last().outcome().is_ok(),
                )
            }));
            qp.send_room() == 16
        });
        assert_eq!(runs, [(4, 3, true), (1, 4, false), (1, 5, false)]);
    }
);
