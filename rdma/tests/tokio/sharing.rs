//! Many connections on one completion queue, one pool and one shared receive queue.

use std::pin::pin;

use tokio::task::JoinSet;

use crate::rig::{DEPTH, eventually, link, machines, next_number, pair, poll, run, shared_pair};

#[test]
fn each_connection_on_a_shared_queue_gets_its_own_messages_in_order() {
    run(async {
        let [a, b] = machines();
        let mut tasks = JoinSet::new();
        for id in 0..24_u32 {
            let (client, server) = link((&a, a.shared()), (&b, b.shared())).await;
            tasks.spawn(async move {
                while let Ok(message) = server.recv().await {
                    server.send(message.into_buffer()).await.unwrap();
                }
            });
            tasks.spawn(async move {
                for number in (0..10).map(|round| id * 100 + round) {
                    client.send(&number.to_be_bytes()).await.unwrap();
                    assert_eq!(next_number(&client).await, number);
                }
            });
        }
        tasks.join_all().await;
        a.assert_all_return().await;
        b.assert_all_return().await;
    });
}

#[test]
fn an_unread_connection_with_its_own_queue_holds_its_depth_and_its_sender_waits() {
    run(async {
        let [a, b] = machines();
        let idle = b.receives.available();
        let (client, server) = pair(&a, &b).await;
        for number in 0..DEPTH {
            client.send(a.numbered(number)).await.unwrap();
        }
        let mut held_back = pin!(client.send(a.numbered(DEPTH)));
        let moment = std::time::Duration::from_millis(50);
        assert!(
            tokio::time::timeout(moment, held_back.as_mut())
                .await
                .is_err()
        );
        assert_eq!(b.receives.available(), idle - DEPTH as usize - 1);
        assert_eq!(next_number(&server).await, 0);
        held_back.await.unwrap();
    });
}

#[test]
fn receiving_resumes_when_a_buffer_returns_to_an_empty_pool() {
    run(async {
        let [a, b] = machines();
        for (client, server) in [pair(&a, &b).await, shared_pair(&a, &b).await] {
            let mut held = Vec::from_iter(std::iter::from_fn(|| b.receives.take()));
            let moment = std::time::Duration::from_millis(100);
            let mut number = 0;
            // Until every posted receive is used up.
            let stalled = loop {
                let mut send = Box::pin(client.send(a.numbered(number)));
                if tokio::time::timeout(moment, send.as_mut()).await.is_err() {
                    break send;
                }
                held.push(server.recv().await.unwrap().into_buffer());
                number += 1;
            };
            let mut reader = pin!(next_number(&server));
            let early = poll(reader.as_mut()).await;
            drop(held);
            stalled.await.unwrap();
            if early.is_pending() {
                assert_eq!(reader.await, number);
            }
        }
        eventually(|| b.receives.available() == crate::rig::POOL - 16).await;
    });
}
