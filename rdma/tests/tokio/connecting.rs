//! Connecting, and adopting what is already connected.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use rdma::net::{self, MAX_DATA};
use rdma::tokio::{Listener, Reactor, connect, connect_timeout};
use rdma::transport::{Rc, Uc};
use rdma::{Error, RecvCaps, SendCaps, SendRequest};

use crate::common::{Host, PATIENCE, assert_says, join};
use crate::rig::{DEPTH, eventually, link, machines, next_number, run, simulated};

#[test]
fn uc_ends_trade_data_and_lose_no_first_message_while_bad_clients_wait() {
    run(async {
        let (_, _, [a, b]) = simulated(["sim:mlx5", "sim:mlx4"]);
        let mut listener = Listener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr();
        let [_silent, mut garbled] = [(); 2].map(|()| TcpStream::connect(address).unwrap());
        garbled.write_all(b"GET /").unwrap();
        let client = async {
            let outgoing = connect(&address.to_string()).await.unwrap();
            let (client, peer) = outgoing
                .establish(&a.reactor, a.own::<Uc>(), b"ask")
                .await
                .unwrap();
            assert_eq!(peer.data(), b"answer");
            client.send(b"last words").await.unwrap();
        };
        let server = async {
            let incoming = listener.accept().await.unwrap();
            assert_eq!(incoming.data(), b"ask");
            incoming
                .establish(&b.reactor, b.own::<Uc>(), b"answer")
                .await
                .unwrap()
                .0
        };
        let ((), server) = tokio::join!(client, server);
        assert_eq!(&server.recv().await.unwrap()[..], b"last words");
        assert!(matches!(
            server.recv().await,
            Err(Error::Disconnected { .. })
        ));
    });
}

#[test]
fn each_failure_has_its_own_error_and_hands_the_queue_pair_back() {
    run(async {
        let [a, _] = machines();
        let idle = a.receives.available();
        let mut listener = Listener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr();
        let attempt = async |qp, data: &[u8], timeout| {
            let outgoing = connect_timeout(address, timeout).await.unwrap();
            outgoing
                .establish(&a.reactor, qp, data)
                .await
                .unwrap_err()
                .into_parts()
        };
        let (error, qp) = attempt(a.own::<Rc>(), &[0; MAX_DATA + 1], PATIENCE).await;
        assert!(matches!(error, Error::DataTooLong { .. }), "{error}");
        let reject = async {
            listener
                .accept()
                .await
                .unwrap()
                .reject("not today")
                .unwrap()
        };
        let ((error, qp), ()) = tokio::join!(attempt(qp, b"", PATIENCE), reject);
        assert!(matches!(&error, Error::Rejected { reason, .. } if reason == "not today"));
        let (error, _qp) = attempt(qp, b"", Duration::from_millis(500)).await;
        assert!(matches!(error, Error::TimedOut { .. }), "{error}");
        eventually(|| a.receives.available() == idle).await;

        let unheard =
            socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        unheard
            .bind(&std::net::SocketAddr::new(address.ip(), 0).into())
            .unwrap();
        let address = unheard.local_addr().unwrap().as_socket().unwrap();
        assert!(matches!(
            connect(address).await,
            Err(Error::NoListener { .. })
        ));
    });
}

#[test]
fn a_blocking_client_talks_to_an_async_server() {
    run(async {
        let [a, b] = machines();
        let mut listener = Listener::bind("127.0.0.1:0").await.unwrap();
        let (address, mut host) = (listener.local_addr(), Host::new(a.device.clone()));
        let client = std::thread::spawn(move || {
            let outgoing = net::connect(address).unwrap();
            let (mut qp, _) = outgoing.establish(host.init::<Rc>(1), b"").unwrap();
            qp.post(SendRequest::new(&5_u32.to_be_bytes())).unwrap();
            host.success(0);
        });
        let incoming = listener.accept().await.unwrap();
        let (server, _) = incoming
            .establish(&b.reactor, b.shared(), b"")
            .await
            .unwrap();
        assert_eq!(next_number(&server).await, 5);
        assert!(matches!(
            server.recv().await,
            Err(Error::Disconnected { .. })
        ));
        client.join().unwrap();
    });
}

#[test]
fn an_adopted_queue_pair_keeps_the_messages_that_came_first() {
    run(async {
        let [a, b] = machines();
        let [at_a, at_b] = [&a, &b].map(|end| end.device.port(1).unwrap().address().unwrap());
        let mut receiver = b.own::<Rc>().init(&at_b).unwrap();
        receiver.post_recv(b.pd.buffer(4).unwrap(), 0).unwrap();
        let (sender, receiver) = join(a.own().init(&at_a).unwrap(), receiver);
        let client = a.reactor.adopt(sender).unwrap();
        client.send(a.numbered(0)).await.unwrap();
        let server = b.reactor.adopt(receiver).unwrap();
        for number in 0..3 * DEPTH {
            client.send(a.numbered(number + 1)).await.unwrap();
            assert_eq!(next_number(&server).await, number);
        }
    });
}

#[test]
fn a_queue_pair_that_is_never_adopted_gives_its_messages_back() {
    run(async {
        let [a, b] = machines();
        let idle = b.receives.available();
        let [at_a, at_b] = [&a, &b].map(|end| end.device.port(1).unwrap().address().unwrap());
        let (sender, orphan) = join(
            a.own().init(&at_a).unwrap(),
            b.shared().init(&at_b).unwrap(),
        );
        a.reactor
            .adopt(sender)
            .unwrap()
            .send(a.numbered(0))
            .await
            .unwrap();
        eventually(|| b.receives.available() == idle - 1).await;
        drop(orphan);
        eventually(|| b.receives.available() == idle).await;
    });
}

#[test]
fn a_queue_pair_that_a_reactor_cannot_serve_is_handed_back_with_the_reason() {
    run(async {
        let [a, b] = machines();
        let refusal = |qp| {
            let host = Host::new(b.device.clone());
            a.reactor.adopt(join(qp, host.init::<Rc>(1)).0).unwrap_err()
        };
        let host = Host::new(a.device.clone());
        assert_says(refusal(host.init(1)), &["completes on another queue"]);
        let foreign = host.pd.queue_pair().send(&a.reactor, SendCaps::default());
        let foreign = foreign
            .recv(&a.reactor, RecvCaps::builder().depth(4).build())
            .create()
            .unwrap();
        assert_says(
            refusal(foreign.init(&host.local).unwrap()),
            &["not registered"],
        );

        let srq =
            a.pd.shared_receive_queue::<Rc>(RecvCaps::default())
                .unwrap();
        let other =
            a.pd.queue_pair::<Rc>()
                .send(&a.reactor, SendCaps::default());
        let other = other.shared_recv(&a.reactor, &srq).create().unwrap();
        let (other, _) = join(other.init(&host.local).unwrap(), host.init(1));
        assert_says(a.reactor.adopt(other).unwrap_err(), &["not the reactor's"]);

        let (cq, pool) = (host.cq, a.receives.clone());
        let outside = std::thread::spawn(move || Reactor::new(cq, &pool).unwrap_err());
        assert_says(outside.join().unwrap(), &["start a reactor", "runtime"]);
    });
}

#[test]
fn a_connection_that_the_pool_has_no_buffer_for_is_refused_at_both_ends() {
    run(async {
        let [a, b] = machines();
        let held = Vec::from_iter(std::iter::from_fn(|| b.receives.take()));
        let mut listener = Listener::bind("127.0.0.1:0").await.unwrap();
        let outgoing = connect_timeout(listener.local_addr(), PATIENCE)
            .await
            .unwrap();
        let (client, server) =
            tokio::join!(outgoing.establish(&a.reactor, a.own::<Rc>(), b""), async {
                let incoming = listener.accept().await.unwrap();
                incoming.establish(&b.reactor, b.own::<Rc>(), b"").await
            });
        assert_says(client.unwrap_err(), &["rejected", "pool is empty"]);
        let (error, qp) = server.unwrap_err().into_parts();
        assert_says(error, &["pool is empty", "as many buffers"]);

        drop(held);
        let (client, server) = link((&a, a.own()), (&b, qp)).await;
        client.send(a.numbered(7)).await.unwrap();
        assert_eq!(next_number(&server).await, 7);
    });
}
