//! Set-up and liveness under faults, over TCP and rdma_cm, on a simulated clock.

use std::time::Duration;

use rdma::Error;
use rdma::cm::{Options, Peer};
use rdma::sim::{Fabric, Faults, Node};
use rdma::tokio::{Connection, Listener, cm, connect};
use tokio::time::{Instant, sleep, timeout};

use crate::rig::*;

const FAMILIES: [&str; 3] = ["sim:mlx5", "sim:mlx4", "sim:hns"];
const KEEPALIVE: Duration = Duration::from_secs(25);
const MOMENT: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug)]
enum Setup {
    Tcp,
    Cm,
}

struct Machine {
    node: Node,
    stack: Stack,
    options: Options,
}

fn machines(fabric: &Fabric, name: &str) -> [Machine; 2] {
    [(); 2].map(|()| {
        let node = fabric.add(name).unwrap();
        let device = node.open().unwrap();
        let options = Options::builder().device(&device).build();
        Machine {
            node,
            stack: Stack::on(&device),
            options,
        }
    })
}

/// `when_heard` runs once the server has the request.
async fn link(
    setup: Setup,
    [client, server]: &[Machine; 2],
    when_heard: impl FnOnce(),
) -> [rdma::Result<(Connection, Peer)>; 2] {
    let (near, far) = (&client.stack, &server.stack);
    macro_rules! both {
        ($listener:ident, $outgoing:expr) => {
            tokio::join!(
                biased;
                async { Ok($outgoing.await?.establish(&near.reactor, near.queue_pair(), b"").await?) },
                async {
                    let incoming = $listener.accept().await?;
                    when_heard();
                    Ok(incoming.establish(&far.reactor, far.queue_pair(), b"").await?)
                }
            )
            .into()
        };
    }
    match setup {
        Setup::Tcp => {
            let mut listener = Listener::bind("127.0.0.1:0").await.unwrap();
            let address = listener.local_addr();
            both!(listener, connect(address))
        }
        Setup::Cm => {
            let mut listener = cm::Listener::bind_with("0.0.0.0:0", &server.options)
                .await
                .unwrap();
            let address = (server.node.address(), listener.local_addr().port());
            both!(listener, cm::connect_with(address, &client.options))
        }
    }
}

/// Runs `test` for each family and each kind of set-up.
fn everywhere(test: impl AsyncFn(&Fabric, Setup, &[Machine; 2])) {
    for (name, setup) in FAMILIES
        .iter()
        .flat_map(|name| [(name, Setup::Tcp), (name, Setup::Cm)])
    {
        println!("{name} over {setup:?}");
        let fabric = Fabric::new(5);
        fabric.block_on(async {
            let ends = machines(&fabric, name);
            timeout(Duration::from_secs(600), test(&fabric, setup, &ends))
                .await
                .unwrap();
        });
    }
}

fn is_gone(peer: &Peer) -> bool {
    peer.wait_until_gone(Duration::ZERO).unwrap()
}

#[test]
fn on_a_healthy_fabric_no_time_passes() {
    everywhere(async |_, setup, ends| {
        let start = Instant::now();
        let [(client, _), (server, _)] = link(setup, ends, || ()).await.map(Result::unwrap);
        let echo = tokio::spawn(async move {
            while let Ok(message) = server.recv().await {
                server.send(message.into_buffer()).await.unwrap();
            }
        });
        for number in 0..20 {
            client.send(&[number]).await.unwrap();
            assert_eq!(client.recv().await.unwrap()[..], [number]);
        }
        client.abort();
        echo.await.unwrap();
        assert_eq!(start.elapsed(), Duration::ZERO);
    });
}

#[test]
fn the_same_seed_gives_the_same_times_under_loss() {
    let run = |name, setup, seed| {
        let fabric = Fabric::new(seed);
        let faults = Faults::builder()
            .loss(0.05)
            .duplication(0.05)
            .reordering(0.1);
        fabric
            .set_faults(faults.delay(Duration::from_micros(300)).build())
            .unwrap();
        fabric.block_on(async {
            let (start, ends) = (Instant::now(), machines(&fabric, name));
            let [(client, _), (server, _)] = link(setup, &ends, || ()).await.map(Result::unwrap);
            let mut times = vec![start.elapsed()];
            for number in 0..40 {
                timeout(PATIENCE, client.send(&[number]))
                    .await
                    .unwrap()
                    .unwrap();
                assert_eq!(server.recv().await.unwrap()[..], [number]);
                times.push(start.elapsed());
            }
            times
        })
    };
    for name in FAMILIES {
        for setup in [Setup::Tcp, Setup::Cm] {
            let first = run(name, setup, 1);
            assert_eq!(run(name, setup, 1), first, "{name} over {setup:?}");
            assert_ne!(run(name, setup, 2), first, "{name} over {setup:?}");
        }
    }
}

#[test]
fn a_killed_nodes_stream_ends_only_when_keepalive_would_end_it() {
    for name in FAMILIES {
        let fabric = Fabric::new(5);
        fabric.block_on(async {
            let ends = machines(&fabric, name);
            let [(client, peer), killed] = link(Setup::Tcp, &ends, || ()).await.map(Result::unwrap);
            sleep(Duration::from_secs(100)).await;
            ends[1].node.kill();
            killed.0.recv().await.unwrap_err();
            drop(killed);
            assert!(timeout(KEEPALIVE - MOMENT, client.recv()).await.is_err());
            assert!(!is_gone(&peer));
            timeout(MOMENT * 2, client.recv())
                .await
                .unwrap()
                .unwrap_err();
            assert!(is_gone(&peer));
            assert!(
                link(Setup::Tcp, &ends, || ())
                    .await
                    .iter()
                    .all(Result::is_ok)
            );
        });
    }
}

#[test]
fn a_killed_node_tells_nobody_and_can_connect_again() {
    everywhere(async |_, setup, ends| {
        let [(_client, peer), killed] = link(setup, ends, || ()).await.map(Result::unwrap);
        ends[1].node.kill();
        drop(killed);
        sleep(Duration::from_secs(1)).await;
        assert!(!is_gone(&peer));
        assert!(link(setup, ends, || ()).await.iter().all(Result::is_ok));
    });
}

#[test]
fn a_hang_up_crosses_a_cut_once_it_is_mended() {
    everywhere(async |fabric, setup, ends| {
        // Its `Peer` keeps the identifier, which so goes on asking to disconnect.
        let [(client, _peer), (server, _)] = link(setup, ends, || ()).await.map(Result::unwrap);
        fabric.cut(&ends[0].node, &ends[1].node);
        client.abort();
        assert!(
            timeout(Duration::from_secs(1), server.recv())
                .await
                .is_err()
        );
        fabric.mend(&ends[0].node, &ends[1].node);
        timeout(Duration::from_secs(5), server.recv())
            .await
            .unwrap()
            .unwrap_err();
    });
}

#[test]
fn a_client_that_left_during_a_cut_comes_back_with_the_same_queue_pair_number() {
    everywhere(async |fabric, setup, ends| {
        let [client, (server, _)] = link(setup, ends, || ()).await.map(Result::unwrap);
        fabric.cut(&ends[0].node, &ends[1].node);
        client.0.abort();
        drop(client);
        sleep(Duration::from_secs(1)).await;
        fabric.mend(&ends[0].node, &ends[1].node);
        assert!(link(setup, ends, || ()).await.iter().all(Result::is_ok));
        timeout(MOMENT, server.recv()).await.unwrap().unwrap_err();
    });
}

#[test]
fn a_cut_during_the_handshake_times_both_ends_out() {
    everywhere(async |fabric, setup, ends| {
        let start = Instant::now();
        let [client, server] = link(setup, ends, || fabric.cut(&ends[0].node, &ends[1].node)).await;
        for error in [client.unwrap_err(), server.unwrap_err()] {
            assert!(matches!(error, Error::TimedOut { .. }), "{error}");
        }
        assert_eq!(start.elapsed(), Duration::from_secs(10));
    });
}

#[test]
fn a_handshake_outlasts_a_short_cut() {
    everywhere(async |fabric, setup, ends| {
        let linked = link(setup, ends, || fabric.cut(&ends[0].node, &ends[1].node));
        let mend = async {
            sleep(Duration::from_secs(2)).await;
            fabric.mend(&ends[0].node, &ends[1].node);
        };
        assert!(tokio::join!(linked, mend).0.iter().all(Result::is_ok));
    });
}

#[test]
fn a_client_that_is_killed_during_the_handshake_leaves_its_server_to_time_out() {
    everywhere(async |_, setup, ends| {
        let [client, server] = link(setup, ends, || ends[0].node.kill()).await;
        client.unwrap_err();
        let error = server.unwrap_err();
        assert!(matches!(error, Error::TimedOut { .. }), "{error}");
    });
}

#[test]
fn set_up_refusals_and_leaks_are_traced() {
    let log = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
    let lines = Lines(log.clone());
    // For the whole process, since a subscriber of one thread can miss what others race it to.
    subscriber.with_writer(move || lines.clone()).init();
    let fabric = Fabric::new(5);
    let server = fabric.block_on(async {
        let node = fabric.add("sim:hns,address=198.51.100.9").unwrap();
        let device = node.open().unwrap();
        let options = Options::builder().device(&device).build();
        let ends = [(); 2].map(|()| Machine {
            node: node.clone(),
            stack: Stack::on(&device),
            options: options.clone(),
        });
        let _connected = link(Setup::Cm, &ends, || ()).await;
        let outgoing = cm::connect_with((node.address(), 9), &options)
            .await
            .unwrap();
        let stack = &ends[0].stack;
        outgoing
            .establish(&stack.reactor, stack.queue_pair(), b"")
            .await
            .unwrap_err();
        let (qp, pd) = (stack.queue_pair(), device.protection_domain().unwrap());
        node.fail_next_command(libc::EBUSY);
        drop(qp);
        node.fail_next_command(libc::EBUSY);
        drop(pd);
        node.address().to_string()
    });
    let log = String::from_utf8(log.lock().unwrap().clone()).unwrap();
    assert_says(&log, &["leaked a queue pair", "would not destroy"]);
    for words in [
        ["heard a request", "DEBUG"],
        ["established a connection", "sim:hns"],
        ["WARN", "nothing listens"],
    ] {
        let says_it =
            |line: &str| line.contains(&server) && words.iter().all(|word| line.contains(word));
        assert!(log.lines().any(says_it), "{words:?} is not in {log}");
    }
}

#[derive(Clone)]
struct Lines(std::sync::Arc<std::sync::Mutex<Vec<u8>>>);

impl std::io::Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
