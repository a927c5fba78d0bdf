//! Both ends of a handshake on one thread, with no call that blocks.

use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use rdma::Error;
use rdma::cm::{Progress, Resolving};

use crate::options;
use crate::rig::*;

#[test]
fn one_thread_runs_both_ends_and_waits_only_on_their_descriptors() {
    let (client, mut server, mut listener) = (End::new(), End::new(), listen(IPV4));
    let mut resolving = Resolving::start(listener.local_addr(), &options()).unwrap();
    let descriptor = resolving.as_raw_fd();
    let outgoing = loop {
        assert!(is_readable(&resolving, PATIENCE));
        match resolving.advance().unwrap() {
            Progress::Pending(again) => resolving = again,
            Progress::Done(outgoing) => break outgoing,
        }
    };
    let source = outgoing.local_addr();
    let at_client = outgoing.start(client.queue_pair(), b"knock").unwrap();
    assert_eq!(at_client.as_raw_fd(), descriptor);
    assert!(at_client.deadline().unwrap() <= Instant::now());

    let (mut pending, mut done) = (vec![at_client], Vec::new());
    loop {
        if let Some(incoming) = listener.accept_timeout(Duration::ZERO).unwrap() {
            assert_eq!(
                (incoming.peer_addr(), incoming.local_addr()),
                (source, listener.local_addr())
            );
            pending.push(incoming.start(server.queue_pair(), b"").unwrap());
        }
        for end in std::mem::take(&mut pending) {
            match end.advance().unwrap() {
                Progress::Pending(end) => pending.push(end),
                Progress::Done((qp, _)) => done.push(qp),
            }
        }
        let (Some(first), Some(last)) = (pending.first(), pending.last()) else {
            break;
        };
        let files = [listener.as_fd(), first.as_fd(), last.as_fd()];
        let deadline = first.deadline().min(last.deadline()).unwrap();
        rdma_sys::wait(
            files,
            Some(deadline.saturating_duration_since(Instant::now())),
        )
        .unwrap();
    }
    // The server finishes last.
    done[1].post_recv(server.pd.buffer(8).unwrap(), 0).unwrap();
    send(&mut done[0], b"hello");
    server.assert_receives(b"hello");
}

#[test]
fn a_handshake_that_nobody_answers_fails_at_its_deadline() {
    let (end, listener) = (End::new(), listen(IPV4));
    let mut establishing = dial_briefly(&listener)
        .start(end.queue_pair(), b"")
        .unwrap();
    let error = loop {
        let deadline = establishing.deadline().unwrap();
        is_readable(
            &establishing,
            deadline.saturating_duration_since(Instant::now()),
        );
        match establishing.advance() {
            Ok(Progress::Pending(again)) => establishing = again,
            Ok(Progress::Done(_)) => panic!("nobody accepted it"),
            Err(refused) => {
                assert!(Instant::now() >= deadline);
                break Error::from(refused);
            }
        }
    };
    assert!(
        matches!(error, Error::TimedOut { timeout: BRIEF, .. }),
        "{error}"
    );
}
