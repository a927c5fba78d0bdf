//! Failed requests, their causes, and the way back to a working connection.

use std::time::Duration;

use rdma::rights::*;
use rdma::state::Rts;
use rdma::transport::Rc;
use rdma::*;

use crate::common::*;
use crate::is;

/// A sender that gives up soon, and its peer.
fn impatient(a: &Host, b: &Host) -> (QueuePair<Rc, Rts>, QueuePair<Rc, Rts>) {
    let (sender, receiver) = (a.init::<Rc>(8), b.init::<Rc>(8));
    let (to_sender, to_receiver) = (sender.endpoint(), receiver.endpoint());
    let retries = Retries::builder().retries(1).rnr_retries(Some(1)).build();
    let sender = sender
        .ready_to_receive(&to_receiver)
        .unwrap()
        .ready_to_send_with(retries)
        .unwrap();
    (
        sender,
        receiver
            .ready_to_receive(&to_sender)
            .unwrap()
            .ready_to_send()
            .unwrap(),
    )
}

tests!(
    fn a_flush_does_not_hide_the_first_failure(mut a: Host, b: Host) {
        let (mut writer, _owner) = connect::<Rc>(&a, &b, 8);
        let (open, lease) = (
            b.buffer(8).expose(WriteOnly).unwrap(),
            b.buffer(8).expose(WriteOnly).unwrap(),
        );
        let revoked = lease.remote();
        let buffer = lease.revoke().unwrap();
        writer.post_recv(a.buffer(8), 4).unwrap();
        let mut batch = writer.batch();
        for (token, to) in [(1, open.remote()), (2, revoked), (3, open.remote())] {
            batch
                .post(WriteRequest::new(a.filled(token, 8), to).token(token))
                .unwrap();
        }
        batch.submit();
        let done = a.sorted(4);
        let causes: Vec<_> = done
            .iter()
            .map(|done| done.outcome().err().map(|failure| failure.cause()))
            .collect();
        assert_eq!(
            causes,
            [
                None,
                Some(Cause::RemoteAccess),
                Some(Cause::Flushed),
                Some(Cause::Flushed)
            ]
        );
        assert_says(
            done[2].outcome().unwrap_err(),
            &["flushed", "first failure", "refused access"],
        );
        assert_eq!(
            done.iter()
                .map(|done| done.buffers().total_len())
                .collect::<Vec<_>>(),
            [8, 8, 8, 0]
        );
        assert_eq!(
            (writer.failure(), writer.query().unwrap().stage()),
            (Some(Cause::RemoteAccess), Stage::Errored)
        );
        assert_eq!(
            (contents(&open), buffer.to_vec()),
            (pattern(1, 8), vec![0; 8])
        );

        writer.post(SendRequest::new(a.buffer(8)).token(5)).unwrap();
        assert_eq!(a.failure(5).first_cause(), Cause::RemoteAccess);
        writer.post_recv(a.buffer(8), 6).unwrap();
        assert_eq!(a.failure(6).first_cause(), Cause::RemoteAccess);
        assert_says(
            writer.resume().unwrap_err(),
            &["refused access", "must be reset"],
        );
    }

    fn a_lease_covers_exactly_its_bytes_and_rights(mut a: Host, b: Host) {
        let pool = b.pd.pool(2, 64).unwrap();
        let mut buffer = pool.take().unwrap();
        buffer.set_len(16).unwrap();
        let lease = buffer.expose(ReadOnly).unwrap();
        let forged = |length| {
            RemoteSlice::<ReadWrite>::from_parts(
                lease.remote().address(),
                length,
                lease.remote().key(),
            )
            .unwrap()
        };
        let (mut greedy, _owner) = connect::<Rc>(&a, &b, 2);
        greedy
            .post(ReadRequest::new(a.buffer(17), forged(17)))
            .unwrap();
        assert_eq!(a.failure(0).cause(), Cause::RemoteAccess);
        let (mut vandal, _owner) = connect::<Rc>(&a, &b, 2);
        vandal.post(WriteRequest::new(b"x", forged(16))).unwrap();
        assert_eq!(a.failure(0).cause(), Cause::RemoteAccess);
        assert_eq!(contents(&lease), [0; 16]);
    }

    fn the_owner_learns_that_a_peer_violated_access(mut a: Host, mut b: Host) {
        let (mut writer, mut owner) = connect::<Rc>(&a, &b, 2);
        owner.post_recv(b.buffer(8), 1).unwrap();
        let dropped = b.buffer(8).expose(WriteOnly).unwrap().remote();
        writer.post(WriteRequest::new(b"late", dropped)).unwrap();
        assert_eq!(a.failure(0).cause(), Cause::RemoteAccess);
        // Soft-RoCE stops the owner's queue pair with no event to say why.
        if is(&b, "rxe") {
            eventually(|| owner.failure().is_some());
        } else {
            b.event(|event| matches!(event, Event::QueuePairFailed { queue_pair, .. } if *queue_pair == owner.id()));
            assert_eq!(owner.failure(), Some(Cause::PeerViolatedAccess));
        }
        assert_eq!(b.failure(1).cause(), Cause::Flushed);
    }

    fn a_message_too_long_for_its_receive_fails_both_ends(mut a: Host, mut b: Host) {
        for (capacity, length) in [(8, 9), (3000, 9000)] {
            let (mut sender, mut receiver) = connect::<Rc>(&a, &b, 2);
            receiver.post_recv(b.filled(1, capacity), 1).unwrap();
            sender
                .post(SendRequest::new(a.buffer(length)).token(2))
                .unwrap();
            let failed = b.next();
            assert_eq!(failed.buffers().total_len(), 0);
            let causes = (failed.outcome().unwrap_err().cause(), a.failure(2).cause());
            // Soft-RoCE's codes for this vary with the kernel's version.
            assert!(
                is(&a, "rxe") || causes == (Cause::LocalLength, Cause::RemoteInvalidRequest),
                "{causes:?}"
            );
        }
    }

    fn a_peer_with_no_receive_exhausts_the_rnr_retries(mut a: Host, b: Host) {
        let (mut sender, _receiver) = impatient(&a, &b);
        sender.post(SendRequest::new(b"anyone?")).unwrap();
        assert_eq!(a.failure(0).cause(), Cause::ReceiverNotReady);
    }

    fn a_peer_that_is_gone_exhausts_the_retries(mut a: Host, b: Host) {
        let (mut sender, receiver) = impatient(&a, &b);
        // Kept, so that no other test's queue pair gets its number.
        let _silent = receiver.reset().unwrap();
        sender.post(SendRequest::new(b"anyone?")).unwrap();
        assert_eq!(a.failure(0).cause(), Cause::RetriesExceeded);
    }

    fn a_failed_connection_works_again_after_a_reset(mut a: Host, mut b: Host) {
        let (mut sender, mut receiver) = connect::<Rc>(&a, &b, 4);
        let dropped = b.buffer(8).expose(WriteOnly).unwrap().remote();
        for round in 0..3 {
            sender.post(WriteRequest::new(b"x", dropped)).unwrap();
            assert_eq!(a.failure(0).cause(), Cause::RemoteAccess);
            (sender, receiver) = join(
                sender.reset().unwrap().init(&a.local).unwrap(),
                receiver.reset().unwrap().init(&b.local).unwrap(),
            );
            receiver.post_recv(b.buffer(2000), 1).unwrap();
            sender
                .post(SendRequest::new(a.filled(round, 2000)).token(2))
                .unwrap();
            assert_eq!(b.bytes(1), pattern(round, 2000));
            a.success(2);
            assert_eq!((sender.failure(), receiver.failure()), (None, None));
        }
    }

    fn the_error_state_gives_back_receives_and_an_unsignalled_tail(mut a: Host, b: Host) {
        let (mut writer, _owner) = connect::<Rc>(&a, &b, 8);
        let target = b.buffer(8).expose(WriteOnly).unwrap();
        writer.post_recv(a.buffer(8), 1).unwrap();
        writer
            .post(
                WriteRequest::new(a.filled(1, 8), target.remote())
                    .token(2)
                    .signaled(false),
            )
            .unwrap();
        eventually(|| contents(&target) == pattern(1, 8));
        let _errored = writer.into_errored().unwrap();
        let done = a.sorted(2);
        assert_eq!(done[0].outcome().unwrap_err().first_cause(), Cause::Aborted);
        assert_eq!((done[1].token(), done[1].buffers().total_len()), (2, 8));
        a.assert_quiet();
    }

    fn an_abort_from_another_thread_wakes_the_waiter(mut a: Host, b: Host) {
        let (mut qp, _peer) = connect::<Rc>(&a, &b, 2);
        qp.post_recv(a.buffer(8), 1).unwrap();
        let handle = qp.abort_handle();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(20));
                handle.abort().unwrap();
            });
            assert_eq!(a.failure(1).first_cause(), Cause::Aborted);
        });
        drop(qp);
        handle.abort().unwrap();
    }

    fn an_abort_fails_a_connection_that_is_still_being_made(a: Host, b: Host) {
        let (qp, peer) = (a.init::<Rc>(2), b.init::<Rc>(2));
        qp.abort_handle().abort().unwrap();
        let refused = qp.ready_to_receive(&peer.endpoint()).unwrap_err();
        assert_says(&refused, &["aborted", "must be reset"]);
        join(
            refused
                .into_inner()
                .reset()
                .unwrap()
                .init(&a.local)
                .unwrap(),
            peer,
        );
    }
);
