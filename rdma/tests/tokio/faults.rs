//! Faults that only the software NIC can stage, and the cost of waiting.

use std::sync::Arc;
use std::time::Duration;

use rdma::sim::Faults;
use rdma::tokio::next_event;
use rdma::{Error, Event};

use crate::common::PATIENCE;
use crate::ending::waiters;
use crate::rig::{machines, next_number, pair, run, shared_pair, simulated};

#[test]
fn keep_alive_finds_a_cut_cable_and_wakes_every_waiter() {
    run(async {
        let (fabric, [one, other], [a, b]) = simulated(["sim:hns", "sim:mlx4"]);
        let (quiet, _server) = pair(&a, &b).await;
        let quiet = Arc::new(quiet);
        let mut waiters = waiters(&a, &quiet).await;
        waiters.spawn(async move {
            let (error, read) =
                tokio::join!(quiet.keep_alive(Duration::from_millis(5)), quiet.recv());
            read.unwrap_err();
            error
        });
        fabric.cut(&one, &other);
        for error in waiters.join_all().await {
            assert!(matches!(error, Error::ConnectionLost { .. }), "{error}");
        }
    });
}

#[test]
fn keep_alive_leaves_a_live_connection_alone() {
    run(async {
        let [a, b] = machines();
        let (client, server) = shared_pair(&a, &b).await;
        let probing = client.keep_alive(Duration::from_millis(1));
        assert!(
            tokio::time::timeout(Duration::from_millis(50), probing)
                .await
                .is_err()
        );
        client.send(a.numbered(3)).await.unwrap();
        assert_eq!(next_number(&server).await, 3);
    });
}

#[test]
fn an_unplugged_device_wakes_every_waiter_and_reports_its_events() {
    run(async {
        let (_, [node, _], [a, b]) = simulated(["sim:mlx5"; 2]);
        let (event, ()) = tokio::join!(next_event(&a.device), async { node.port_down() });
        assert!(matches!(event.unwrap(), Event::PortDown { port: 1, .. }));
        node.port_up();
        let (client, _server) = pair(&a, &b).await;
        let waiters = waiters(&a, &Arc::new(client)).await;
        node.unplug();
        for error in waiters.join_all().await {
            assert!(matches!(error, Error::DeviceGone { .. }), "{error}");
        }
        while next_event(&a.device).await.unwrap() != Event::DeviceGone {}
        assert!(matches!(
            next_event(&a.device).await,
            Err(Error::DeviceGone { .. })
        ));
    });
}

#[test]
fn messages_arrive_once_and_in_order_on_a_lossy_network() {
    run(async {
        let (fabric, _, [a, b]) = simulated(["sim:mlx4", "sim:mlx5"]);
        let (client, server) = shared_pair(&a, &b).await;
        let faults = Faults::builder()
            .loss(0.02)
            .duplication(0.05)
            .reordering(0.05);
        fabric.set_faults(faults.build()).unwrap();
        for number in 0..100 {
            client.send(a.numbered(number)).await.unwrap();
            assert_eq!(next_number(&server).await, number);
        }
    });
}

/// A runtime that polled or ticked would never stay parked.
#[test]
fn idle_connections_leave_the_runtime_asleep() {
    let runtime = crate::rig::runtime();
    let _kept = runtime.block_on(async {
        let [a, b] = machines();
        for (client, server) in [pair(&a, &b).await, shared_pair(&a, &b).await] {
            client.send(b"once").await.unwrap();
            server.recv().await.unwrap();
            tokio::spawn(async move { tokio::join!(client.recv(), server.recv()) });
        }
        (a, b)
    });
    // A worker's count is odd while it is parked.
    let counts = || [0, 1].map(|worker| runtime.metrics().worker_park_unpark_count(worker));
    let start = std::time::Instant::now();
    loop {
        let before = counts();
        std::thread::sleep(Duration::from_millis(500));
        if before == counts() && before.iter().all(|count| count % 2 == 1) {
            break;
        }
        assert!(start.elapsed() < PATIENCE, "the runtime keeps waking");
    }
}
