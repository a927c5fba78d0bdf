//! Connections that are made, used and ended.

use std::thread;
use std::time::Duration;

use rdma::cm::{MAX_ACCEPT_DATA, MAX_REQUEST_DATA};
use rdma::mtu::{Mtu4096, PathMtu};
use rdma::rights::ReadOnly;
use rdma::transport::Rc;
use rdma::{ReadRequest, RecvCaps, Retries, SendCaps};

use crate::rig::*;

fn exchange_data_and_first_messages(address: &str) {
    let (mut client, mut server, mut listener) = (End::new(), End::new(), listen(address));
    let address = listener.local_addr();
    let name = client.pd.device().name().to_owned();
    let full: Vec<u8> = (1..=MAX_ACCEPT_DATA as u8).collect();
    // With no RNR retries, a first message that came before its receive would fail.
    let strict = Retries::builder().rnr_retries(Some(0)).build();
    let ((_client_qp, to_server), (_server_qp, to_client)) = meet(
        &mut listener,
        |outgoing| {
            assert_eq!(
                (outgoing.device_name(), outgoing.port_number()),
                (&*name, 1)
            );
            assert_eq!(outgoing.peer_addr(), address);
            let qp = client.with_receive(outgoing.init(client.queue_pair()));
            let (mut qp, peer) = outgoing.establish_with(qp, b"knock", strict).unwrap();
            send(&mut qp, b"from the client");
            client.assert_receives(b"from the server");
            (qp, peer)
        },
        |incoming| {
            assert_eq!(
                (incoming.device_name(), incoming.port_number()),
                (&*name, 1)
            );
            assert_eq!(incoming.data(), padded(b"knock", MAX_REQUEST_DATA));
            let qp = server.with_receive(incoming.init(server.queue_pair()));
            let (mut qp, peer) = incoming.establish_with(qp, &full, strict).unwrap();
            assert_eq!(qp.mtu(), PathMtu::Mtu4096);
            assert_eq!(qp.query().unwrap().rnr_retries(), Some(0));
            send(&mut qp, b"from the server");
            server.assert_receives(b"from the client");
            (qp, peer)
        },
    );
    assert_eq!((to_server.addr(), to_server.data()), (address, &full[..]));
    assert_eq!(to_client.addr().ip(), address.ip());
    assert_eq!(to_client.data(), padded(b"knock", MAX_REQUEST_DATA));
}

#[test]
fn both_ends_get_the_private_data_and_the_first_message_over_ipv4() {
    exchange_data_and_first_messages(IPV4);
}

#[test]
fn both_ends_get_the_private_data_and_the_first_message_over_ipv6() {
    exchange_data_and_first_messages(IPV6);
}

#[test]
fn a_listener_on_every_address_hears_both_ip_versions_through_its_descriptor() {
    let (end, mut listener) = (End::new(), listen("[::]:0"));
    assert!(!is_readable(&listener, Duration::ZERO));
    assert!(listener.accept_timeout(Duration::ZERO).unwrap().is_none());
    let full = [0xa5; MAX_REQUEST_DATA];
    for host in ["192.0.2.1", "2001:db8::1", "::ffff:192.0.2.1"] {
        let outgoing = connect((host, listener.local_addr().port()), PATIENCE).unwrap();
        let (server, qp) = (outgoing.peer_addr(), end.queue_pair());
        let client = thread::spawn(move || outgoing.establish(qp, &full).unwrap());
        assert!(is_readable(&listener, PATIENCE));
        let incoming = listener.accept().unwrap();
        assert_eq!(
            (incoming.peer_addr().ip(), incoming.data()),
            (server.ip(), &full[..])
        );
        let _connected = incoming.establish(end.queue_pair(), &[]).unwrap();
        client.join().unwrap();
    }
}

#[test]
fn both_ends_take_the_smaller_read_depth_and_more_reads_wait_their_turn() {
    let (mut client, server, mut listener) = (End::new(), End::new(), listen(IPV4));
    let exposed = server.pd.register(vec![9; 9000]).unwrap();
    let exposed = exposed.expose(ReadOnly).unwrap();
    for (ours, theirs) in [(16, 2), (2, 16)] {
        let ends = (client.with_read_depth(ours), server.with_read_depth(theirs));
        let ((mut qp, _), (server_qp, _)) = join(&mut listener, ends.0, ends.1);
        assert_eq!(qp.query().unwrap().read_depth(), 2);
        assert_eq!(server_qp.query().unwrap().read_depth(), 2);
        for _ in 0..8 {
            let into = client.pd.buffer(9000).unwrap();
            qp.post(ReadRequest::new(into, exposed.remote())).unwrap();
        }
        for _ in 0..8 {
            assert_eq!(client.completion().into_buffer().unwrap()[..], [9; 9000]);
        }
    }
}

#[test]
fn several_clients_share_a_servers_receive_queue_and_outlive_its_listener() {
    let (client, mut server, mut listener) = (End::new(), End::new(), listen(IPV4));
    let mut srq = server
        .pd
        .shared_receive_queue::<Rc>(RecvCaps::default())
        .unwrap();
    let mut connections = Vec::new();
    for _ in 0..3 {
        srq.post_recv(server.pd.buffer(64).unwrap(), 0).unwrap();
        let builder = server
            .pd
            .queue_pair::<Rc>()
            .send(&server.cq, SendCaps::default());
        let shared = builder.shared_recv(&server.cq, &srq).create().unwrap();
        connections.push(meet(
            &mut listener,
            |outgoing| outgoing.establish(client.queue_pair(), &[]).unwrap(),
            |incoming| incoming.establish(shared, &[]).unwrap(),
        ));
    }
    let address = listener.local_addr();
    drop(listener);
    let _restarted = bind(address).unwrap();
    for (number, ((qp, _), _)) in (0..).zip(&mut connections) {
        send(qp, &[number]);
        server.assert_receives(&[number]);
    }
}

#[test]
fn a_fixed_mtu_stays_in_the_type_and_the_clients_traffic_class_reaches_the_server() {
    let (end, mut listener) = (End::new(), listen(IPV4));
    let local = end.pd.device().port(1).unwrap().address().unwrap();
    let local = local
        .with_traffic_class(104)
        .require_mtu::<Mtu4096>()
        .unwrap();
    let qp = end.queue_pair().init(&local).unwrap();
    let ((qp, _), (server_qp, _)) = meet(
        &mut listener,
        |outgoing| outgoing.establish(qp, &[]).unwrap(),
        |incoming| incoming.establish(end.queue_pair(), &[]).unwrap(),
    );
    let qp: rdma::QueuePair<Rc, rdma::state::Rts<Mtu4096>> = qp;
    assert_eq!(qp.query().unwrap().traffic_class(), 104);
    assert_eq!(server_qp.query().unwrap().traffic_class(), 104);
}

#[test]
fn the_peer_sees_a_drop_a_reset_an_abort_and_a_move_to_the_error_state() {
    let (end, mut listener) = (End::new(), listen(IPV4));
    for way in 0..4 {
        let (client, server) = join(&mut listener, end.queue_pair(), end.queue_pair());
        let ((qp, own_view), (other_qp, peer)) = match way {
            1 => (server, client),
            _ => (client, server),
        };
        assert!(!peer.wait_until_gone(Duration::from_millis(20)).unwrap());
        assert!(!is_readable(&peer, Duration::ZERO));
        let watchers = [peer.clone(), peer.clone()]
            .map(|peer| thread::spawn(move || peer.wait_until_gone(PATIENCE).unwrap()));
        let _kept: Option<rdma::AnyQueuePair<Rc>> = match way {
            0 => Some(qp.into_errored().unwrap().into()),
            1 => Some(qp.reset().unwrap().into()),
            2 => qp.abort_handle().abort().map(|()| qp.into()).ok(),
            _ => Some(qp).and(None),
        };
        assert_eq!(watchers.map(|watcher| watcher.join().unwrap()), [true; 2]);
        assert!(is_readable(&peer, Duration::ZERO));
        assert!(peer.wait_until_gone(Duration::ZERO).unwrap());
        // Noticing the disconnect has answered it.
        assert!(own_view.wait_until_gone(PATIENCE).unwrap());
        drop(other_qp);
    }
}

#[test]
fn reset_queue_pairs_connect_again_and_dropping_a_peer_ends_nothing() {
    let (client, mut server, mut listener) = (End::new(), End::new(), listen(IPV4));
    let (mut ours, mut theirs) = (client.queue_pair(), server.queue_pair());
    for round in 0..3 {
        let ((mut qp, peer), (mut server_qp, to_client)) = join(&mut listener, ours, theirs);
        drop(peer);
        server_qp
            .post_recv(server.pd.buffer(8).unwrap(), 0)
            .unwrap();
        send(&mut qp, &[round]);
        server.assert_receives(&[round]);
        assert!(!to_client.wait_until_gone(Duration::ZERO).unwrap());
        (ours, theirs) = (qp.reset().unwrap(), server_qp.reset().unwrap());
    }
}

#[test]
fn a_queue_pair_connects_again_as_soon_as_the_server_has_seen_its_last_connection_end() {
    let (end, mut listener) = (End::new(), listen(IPV4));
    let ((qp, _), (_old, old_peer)) = join(&mut listener, end.queue_pair(), end.queue_pair());
    let (outgoing, qp) = (dial(&listener), qp.reset().unwrap());
    let client = thread::spawn(|| outgoing.establish(qp, &[]).unwrap());
    assert!(listener.accept_timeout(BRIEF).unwrap().is_none());

    assert!(old_peer.wait_until_gone(PATIENCE).unwrap());
    let incoming = listener.accept_timeout(PATIENCE).unwrap().unwrap();
    let _new = incoming.establish(end.queue_pair(), &[]).unwrap();
    client.join().unwrap();
}
