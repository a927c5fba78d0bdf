//! However a connection ends, everything that waits on it wakes.

use std::sync::Arc;

use rdma::rights::WriteOnly;
use rdma::tokio::Connection;
use rdma::{Cause, Error};
use tokio::task::JoinSet;

use crate::common::assert_says;
use crate::rig::{self, DEPTH, Machine, link, machines, next_number, pair, poll, run, shared_pair};

/// Starts readers, requests in the send queue, requests that wait for room, and a watcher. The peer
/// must have a receive queue of its own, and not read. Each task gives its error.
pub async fn waiters(machine: &Machine, connection: &Arc<Connection>) -> JoinSet<Error> {
    for number in 0..DEPTH {
        connection.send(machine.numbered(number)).await.unwrap();
    }
    let mut tasks = JoinSet::new();
    for number in 0..3 * DEPTH + 3 {
        let (connection, buffer) = (connection.clone(), machine.numbered(number));
        let mut waiter = Box::pin(async move {
            match number {
                0 => connection.closed().await,
                1 | 2 => connection.recv().await.unwrap_err(),
                _ => {
                    let (error, mut back) = connection.send(buffer).await.unwrap_err().into_parts();
                    assert_eq!(back.pop_front().unwrap()[..], number.to_be_bytes());
                    error
                }
            }
        });
        assert!(poll(waiter.as_mut()).await.is_pending());
        tasks.spawn(waiter);
    }
    tasks
}

fn is_failure(error: &Error, expected: Cause) -> bool {
    matches!(error, Error::QueuePairFailed { cause, .. } if *cause == expected)
}

#[test]
fn an_abort_wakes_every_waiter_with_its_buffer_and_tells_the_peer() {
    run(async {
        let [a, b] = machines();
        let (client, server) = pair(&a, &b).await;
        let client = Arc::new(client);
        let waiters = waiters(&a, &client).await;
        client.abort();
        for error in waiters.join_all().await {
            assert!(is_failure(&error, Cause::Aborted), "{error}");
        }
        assert!(is_failure(
            client.send(()).await.unwrap_err().error(),
            Cause::Aborted
        ));
        assert!(matches!(
            server.closed().await,
            Error::ConnectionLost { .. }
        ));
    });
}

#[test]
fn an_abort_handle_wakes_a_reader_that_has_no_receive_of_its_own() {
    run(async {
        let [a, b] = machines();
        let qp = b.shared();
        let handle = qp.abort_handle();
        let (_client, server) = link((&a, a.own()), (&b, qp)).await;
        let (error, ()) = tokio::join!(server.recv(), async { handle.abort().unwrap() });
        assert!(is_failure(&error.unwrap_err(), Cause::Aborted));
    });
}

#[test]
fn a_peer_that_leaves_wakes_every_waiter() {
    run(async {
        let [a, b] = machines();
        let (client, server) = link((&a, a.shared()), (&b, b.own())).await;
        let client = Arc::new(client);
        let waiters = waiters(&a, &client).await;
        drop(server);
        for error in waiters.join_all().await {
            let has_left = matches!(error, Error::Disconnected { .. });
            assert!(
                has_left || is_failure(&error, Cause::RetriesExceeded),
                "{error}"
            );
        }
    });
}

#[test]
fn what_a_peer_sent_before_it_left_is_still_read() {
    run(async {
        let [a, b] = machines();
        let (client, server) = shared_pair(&a, &b).await;
        for number in 0..3 {
            client.send(a.numbered(number)).await.unwrap();
        }
        drop(client);
        server.closed().await;
        for number in 0..3 {
            assert_eq!(next_number(&server).await, number);
        }
        assert!(matches!(
            server.recv().await,
            Err(Error::Disconnected { .. })
        ));
    });
}

#[test]
fn a_failed_request_gives_its_cause_and_its_buffer_and_ends_both_sides() {
    run(async {
        let [a, b] = machines();
        let (client, server) = shared_pair(&a, &b).await;
        let revoked = b.pd.buffer(8).unwrap().expose(WriteOnly).unwrap().remote();
        let (error, mut back) = client
            .write(a.numbered(1), revoked)
            .await
            .unwrap_err()
            .into_parts();
        assert!(is_failure(&error, Cause::RemoteAccess), "{error}");
        assert_eq!(back.pop_front().unwrap()[..], 1_u32.to_be_bytes());
        assert!(is_failure(
            &client.recv().await.unwrap_err(),
            Cause::RemoteAccess
        ));
        server.recv().await.unwrap_err();
    });
}

#[test]
fn a_runtime_that_shuts_down_leaves_nobody_waiting_on_another() {
    let first = rig::runtime();
    let (_machines, (client, _server)) = first.block_on(async {
        let [a, b] = machines();
        let connections = pair(&a, &b).await;
        ([a, b], connections)
    });
    let reader = std::thread::spawn(|| {
        run(async move { assert_says(client.recv().await.unwrap_err(), &["has shut down"]) });
    });
    drop(first);
    reader.join().unwrap();
}
