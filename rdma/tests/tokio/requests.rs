//! Each kind of request, and the send queue's room.

use std::sync::Arc;

use rdma::rights::ReadWriteAtomic;
use rdma::{AtomicRequest, Error, Outcome, PostErrorKind, SendRequest, WriteRequest};
use tokio::task::JoinSet;

use crate::common::{contents, pattern};
use crate::rig::{DEPTH, machines, next_number, pair, run};

#[test]
fn messages_writes_reads_and_atomics_carry_their_bytes() {
    run(async {
        let [a, b] = machines();
        let (client, server) = pair(&a, &b).await;
        let exposed = b.pd.buffer(8192).unwrap().expose(ReadWriteAtomic).unwrap();
        let (remote, bytes) = (exposed.remote(), pattern(1, 8192));

        let request = SendRequest::new(b"inline").immediate(7).token(9);
        let sent = client.post(request.signaled(false)).await.unwrap();
        assert_eq!((sent.token(), sent.outcome()), (9, Ok(Outcome::Sent)));
        let message = server.recv().await.unwrap();
        assert_eq!(
            (&message[..], message.immediate(), message.written()),
            (&b"inline"[..], Some(7), None)
        );

        let mut back = client
            .write(a.pd.buffer_from(&bytes).unwrap(), remote)
            .await
            .unwrap();
        assert_eq!(contents(&exposed), bytes);
        let read = client
            .read(back.pop_front().unwrap(), remote.slice(100, 5000).unwrap())
            .await;
        assert_eq!(read.unwrap()[..], bytes[100..5100]);

        let forty = 40_u64.to_ne_bytes();
        client
            .post(WriteRequest::new(&forty, remote).immediate(3))
            .await
            .unwrap();
        let notice = server.recv().await.unwrap();
        assert_eq!(
            (notice.len(), notice.immediate(), notice.written()),
            (0, Some(3), Some(8))
        );

        let add = AtomicRequest::fetch_add(a.numbered(0), remote, 2);
        let (before, buffer) = client.atomic(add).await.unwrap();
        let swap = AtomicRequest::compare_swap(buffer, remote, 42, 1);
        assert_eq!((before, client.atomic(swap).await.unwrap().0), (40, 42));
        assert_eq!(exposed.load_u64(0).unwrap(), 1);
    });
}

#[test]
fn attached_ranges_are_sent_and_detached() {
    run(async {
        let [a, b] = machines();
        let (client, server) = pair(&a, &b).await;
        let region = a.pd.buffer_from(b"one region").unwrap().share();
        let attached = client.attach(&region).unwrap();
        client.send(attached.range(4, 6).unwrap()).await.unwrap();
        client.detach(attached).unwrap();
        assert_eq!(&server.recv().await.unwrap()[..], b"region");
    });
}

#[test]
fn a_full_send_queue_waits_for_room() {
    run(async {
        let [a, b] = machines();
        let (client, server) = pair(&a, &b).await;
        let (client, count) = (Arc::new(client), 12 * DEPTH);
        let mut senders = JoinSet::new();
        for number in 0..count {
            let (client, buffer) = (client.clone(), a.numbered(number));
            senders.spawn(async move { client.send(buffer).await.unwrap().total_len() });
        }
        let mut numbers = Vec::new();
        for _ in 0..count {
            numbers.push(next_number(&server).await);
        }
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(0..count));
        assert_eq!(senders.join_all().await, vec![4; count as usize]);
    });
}

#[test]
fn a_refused_request_hands_its_buffer_back_and_costs_no_room() {
    run(async {
        let [a, b] = machines();
        let (client, server) = pair(&a, &b).await;
        for number in 0..2 * DEPTH {
            let refused = client.send(b.numbered(number)).await.unwrap_err();
            let (error, mut buffers) = refused.into_parts();
            assert!(matches!(
                error,
                Error::NotPosted {
                    kind: PostErrorKind::ForeignMemory,
                    ..
                }
            ));
            assert_eq!(buffers.pop_front().unwrap()[..], number.to_be_bytes());
        }
        client.send(a.numbered(5)).await.unwrap();
        assert_eq!(next_number(&server).await, 5);
    });
}

#[test]
fn started_requests_run_in_order_and_outlive_their_connection() {
    run(async {
        let [a, b] = machines();
        let (client, server) = pair(&a, &b).await;
        let mut flights = Vec::new();
        for number in 0..2 * DEPTH {
            flights.push(
                client
                    .start(SendRequest::new(a.numbered(number)))
                    .await
                    .unwrap(),
            );
        }
        drop(client);
        for (number, flight) in (0..).zip(flights) {
            assert_eq!(next_number(&server).await, number);
            let back = flight.await.unwrap().into_buffer().unwrap();
            assert_eq!(back[..], number.to_be_bytes());
        }
    });
}
