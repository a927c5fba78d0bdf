//! `rdma::tokio::cm`, against itself and against the blocking form.

use std::time::Duration;

use rdma::Error;
use rdma::cm::{MAX_ACCEPT_DATA, MAX_REQUEST_DATA};
use rdma::tokio::cm::{Listener, connect_with};

use crate::options;
use crate::rig::*;

#[test]
fn async_ends_trade_data_and_messages_and_see_each_other_go() {
    block_on(async {
        let [client, server] = [(); 2].map(|()| Stack::on(&crate::device()));
        let mut listener = Listener::bind_with(IPV4, &options()).await.unwrap();
        let address = listener.local_addr();
        for is_aborted in [false, true] {
            let at_client = async {
                let outgoing = connect_with(address, &options()).await.unwrap();
                assert_eq!(outgoing.device().unwrap().name(), outgoing.device_name());
                let qp = outgoing.init(client.queue_pair()).unwrap();
                outgoing
                    .establish(&client.reactor, qp, &[1; 32])
                    .await
                    .unwrap()
            };
            let at_server = async {
                let incoming = listener.accept().await.unwrap();
                assert_eq!(incoming.data(), padded(&[1; 32], MAX_REQUEST_DATA));
                incoming
                    .establish(&server.reactor, server.queue_pair(), &[2; 172])
                    .await
                    .unwrap()
            };
            let ((to_server, peer), (to_client, its_peer)) = tokio::join!(at_client, at_server);
            assert_eq!(peer.data(), padded(&[2; 172], MAX_ACCEPT_DATA));
            to_server.send(b"hello").await.unwrap();
            assert_eq!(&to_client.recv().await.unwrap()[..], b"hello");

            assert!(!its_peer.wait_until_gone(Duration::ZERO).unwrap());
            match is_aborted {
                true => to_server.abort(),
                false => drop(to_server),
            }
            to_client.recv().await.unwrap_err();
            // The reactor reads the kernel's one event, and the `Peer` learns of it all the same.
            let watch = move || its_peer.wait_until_gone(PATIENCE).unwrap();
            drop(to_client);
            assert!(tokio::task::spawn_blocking(watch).await.unwrap());
        }
    });
}

#[test]
fn a_foreign_peer_gets_all_of_the_private_data() {
    block_on(async {
        let (stack, mut listener) = (Stack::on(&crate::device()), listen(IPV4));
        let (address, full) = (listener.local_addr(), [7; MAX_REQUEST_DATA]);
        let server = std::thread::spawn(move || {
            let (end, incoming) = (End::new(), listener.accept().unwrap());
            assert_eq!(incoming.data(), full);
            incoming
                .establish(end.queue_pair(), &[8; MAX_ACCEPT_DATA])
                .unwrap()
        });
        let options = options().with_foreign_peer(true);
        let outgoing = connect_with(address, &options).await.unwrap();
        let established = outgoing
            .establish(&stack.reactor, stack.queue_pair(), &full)
            .await;
        assert_eq!(established.unwrap().1.data(), [8; MAX_ACCEPT_DATA]);
        server.join().unwrap();
    });
}

#[test]
fn a_server_sends_no_trailer_to_a_client_that_sent_none() {
    block_on(async {
        let stack = Stack::on(&crate::device());
        let mut listener = Listener::bind_with(IPV4, &options()).await.unwrap();
        // This option makes it show the data as it came.
        let (address, options) = (listener.local_addr(), options().with_foreign_peer(true));
        let client = std::thread::spawn(move || {
            let outgoing = rdma::cm::connect_with(address, &options).unwrap();
            outgoing.establish(End::new().queue_pair(), b"").unwrap()
        });
        let incoming = listener.accept().await.unwrap();
        let _server = incoming
            .establish(&stack.reactor, stack.queue_pair(), b"plain")
            .await
            .unwrap();
        assert_eq!(
            client.join().unwrap().1.data(),
            padded(b"plain", MAX_ACCEPT_DATA)
        );
    });
}

#[test]
fn async_clients_hear_of_a_rejection_and_of_a_missing_listener() {
    block_on(async {
        let stack = Stack::on(&crate::device());
        let mut listener = Listener::bind_with(IPV4, &options()).await.unwrap();
        let address = listener.local_addr();
        let attempt = async || {
            let outgoing = connect_with(address, &options()).await.unwrap();
            let established = outgoing
                .establish(&stack.reactor, stack.queue_pair(), b"")
                .await;
            Error::from(established.unwrap_err())
        };
        let reject = async {
            listener
                .accept()
                .await
                .unwrap()
                .reject("not today")
                .unwrap()
        };
        assert_says(
            tokio::join!(attempt(), reject).0,
            &["rejected", "not today"],
        );
        drop(listener);
        assert!(matches!(attempt().await, Error::NoListener { .. }));
    });
}
