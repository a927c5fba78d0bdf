//! Dropping futures.

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use rdma::tokio::{Listener, connect};
use rdma::transport::Rc;

use crate::rig::{DEPTH, POOL, eventually, machines, next_number, pair, poll, run};

#[test]
fn cancelling_receives_loses_no_message() {
    run(async {
        let [a, b] = machines();
        let (client, server) = pair(&a, &b).await;
        let sending = async {
            for number in 0..200_u32 {
                client.send(&number.to_be_bytes()).await.unwrap();
            }
        };
        let receiving = async {
            let mut expected = 0;
            while expected < 200 {
                // Each is dropped after it has been woken, or while it waits.
                let mut attempt = pin!(next_number(&server));
                match poll(attempt.as_mut()).await {
                    Poll::Ready(number) => {
                        assert_eq!(number, expected);
                        expected += 1;
                    }
                    Poll::Pending => tokio::time::sleep(std::time::Duration::ZERO).await,
                }
            }
        };
        tokio::join!(sending, receiving);
    });
}

#[test]
fn a_dropped_request_is_sent_whole_or_not_at_all_and_its_buffer_returns() {
    run(async {
        let [a, b] = machines();
        let (client, server) = pair(&a, &b).await;
        // These use up the server's receives, so the next ones stay in the send queue.
        for number in 0..DEPTH {
            client.send(a.numbered(number)).await.unwrap();
        }
        for number in DEPTH..4 * DEPTH {
            assert!(
                poll(pin!(client.send(a.numbered(number))))
                    .await
                    .is_pending()
            );
        }
        assert_eq!(a.sends.available(), POOL - DEPTH as usize);
        for number in 0..2 * DEPTH {
            assert_eq!(next_number(&server).await, number);
        }
        client.send(a.numbered(99)).await.unwrap();
        assert_eq!(next_number(&server).await, 99);
        assert_eq!(a.sends.available(), POOL);
    });
}

#[test]
fn dropping_connections_with_requests_and_messages_in_flight_returns_every_buffer() {
    run(async {
        let [a, b] = machines();
        let (client, server) = pair(&a, &b).await;
        for number in 0..3 * DEPTH {
            let _ = poll(pin!(client.send(a.numbered(number)))).await;
            let _ = poll(pin!(server.send(b.numbered(number)))).await;
        }
        drop((client, server));
        eventually(|| a.sends.available() == POOL).await;
        a.assert_all_return().await;
        b.assert_all_return().await;
    });
}

#[test]
fn dropping_establish_tells_the_peer_and_returns_its_receives() {
    run(async {
        let [a, b] = machines();
        let idle = a.receives.available();
        let mut listener = Listener::bind("127.0.0.1:0").await.unwrap();
        let outgoing = connect(listener.local_addr()).await.unwrap();
        let incoming = tokio::select! {
            _ = outgoing.establish(&a.reactor, a.own::<Rc>(), b"") => panic!("nobody answered"),
            incoming = listener.accept() => incoming.unwrap(),
        };
        let refused = incoming
            .establish(&b.reactor, b.own::<Rc>(), b"")
            .await
            .unwrap_err();
        assert!(
            matches!(refused.error(), rdma::Error::Disconnected { .. }),
            "{refused}"
        );
        eventually(|| a.receives.available() == idle).await;
    });
}

#[test]
fn a_returned_buffer_reaches_a_waiter_even_if_the_first_one_leaves() {
    run(async {
        let [a, _] = machines();
        let pool = Arc::new(a.pd.pool(1, 8).unwrap());
        let only = pool.take_async().await;
        let mut first = Box::pin(pool.take_async());
        assert!(poll(first.as_mut()).await.is_pending());
        let mut second = pin!(pool.take_async());
        assert!(poll(second.as_mut()).await.is_pending());
        drop((only, first));
        assert_eq!(second.await.capacity(), 8);
    });
}
