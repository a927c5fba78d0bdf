//! Connections that succeed.

use std::io::Write;
use std::time::Duration;

use rdma::mtu::{Mtu512, PathMtu};
use rdma::net::frame::Frame;
use rdma::net::{Listener, MAX_DATA};
use rdma::state::Rts;
use rdma::transport::{Connected, Rc, Uc};
use rdma::{AnyQueuePair, QueuePair, RecvCaps, Retries, SendCaps, SendRequest, Stage};

use crate::common::{Host, PATIENCE, pattern};
use crate::{hosts, hosts_named, listen, meet, raw_client, read_frame, request_from};

/// Each end sends the moment that it can. On UC, a message that came too early would be lost.
fn both_send_at_once<T: Connected>(listener: &mut Listener, [client, server]: &mut [Host; 2]) {
    let (_client_qp, _server_qp) = meet(
        listener,
        |outgoing| {
            let mut qp = outgoing
                .init(client.builder::<T>(4).create().unwrap())
                .unwrap();
            qp.post_recv(client.buffer(8), 1).unwrap();
            let (mut qp, _) = outgoing.establish(qp, b"").unwrap();
            qp.post(SendRequest::new(b"ping").token(2)).unwrap();
            qp
        },
        |incoming| {
            let mut qp = incoming
                .init(server.builder::<T>(4).create().unwrap())
                .unwrap();
            qp.post_recv(server.buffer(8), 1).unwrap();
            let (mut qp, _) = incoming.establish(qp, b"").unwrap();
            qp.post(SendRequest::new(b"pong").token(2)).unwrap();
            qp
        },
    );
    for (host, expected) in [(client, b"pong"), (server, b"ping")] {
        let completions = host.sorted(2);
        assert!(completions.iter().all(|done| done.outcome().is_ok()));
        assert_eq!(
            &completions[0].buffers().iter().next().unwrap()[..],
            expected
        );
    }
}

#[test]
fn the_first_message_is_never_too_early_on_rc_or_uc() {
    let (mut listener, mut hosts) = (listen(), hosts_named(["sim:mlx4", "sim:mlx5"]));
    for _ in 0..20 {
        both_send_at_once::<Rc>(&mut listener, &mut hosts);
        both_send_at_once::<Uc>(&mut listener, &mut hosts);
    }
}

#[test]
fn infiniband_ports_and_hns_connect_too() {
    for name in ["sim:mlx5,link=ib", "sim:hns"] {
        both_send_at_once::<Rc>(&mut listen(), &mut hosts_named([name; 2]));
    }
}

#[test]
fn the_server_does_not_return_before_the_client_is_ready() {
    let ([client, server], mut listener) = (hosts(), listen());
    let mut stream = raw_client(listener.local_addr(), &request_from(&client));
    let (incoming, qp) = (listener.accept().unwrap(), server.init::<Rc>(1));
    let establishing = std::thread::spawn(|| incoming.establish(qp, b"").unwrap());
    assert!(matches!(read_frame(&stream), Frame::Accept(_)));
    std::thread::sleep(Duration::from_millis(50));
    assert!(!establishing.is_finished());
    stream.write_all(&Frame::Ready.encode().unwrap()).unwrap();
    assert_eq!(establishing.join().unwrap().1.data(), b"by hand");
}

#[test]
fn the_ends_trade_data_and_agree_on_the_smaller_mtu_and_read_depth() {
    let [client, server] = hosts_named(["sim:mlx5,mtu=1500", "sim:mlx5,mtu=9000"]);
    let (asked, answered) = (pattern(1, MAX_DATA), pattern(2, MAX_DATA));
    let mut listener = listen();
    let ((client_qp, to_server), (server_qp, to_client)) = meet(
        &mut listener,
        |outgoing| {
            let qp = client.builder::<Rc>(4).create().unwrap();
            let retries = Retries::builder().rnr_retries(Some(6)).build();
            outgoing.establish_with(qp, &asked, retries).unwrap()
        },
        |incoming| {
            assert_eq!(incoming.data(), asked);
            let qp = server.builder::<Rc>(4).read_depth(2).create().unwrap();
            incoming.establish(qp, &answered).unwrap()
        },
    );
    assert_eq!(
        (to_server.data(), to_client.data()),
        (&answered[..], &asked[..])
    );
    assert_eq!(to_server.addr(), listener.local_addr());
    for (qp, rnr_retries) in [(client_qp, Some(6)), (server_qp, None)] {
        let settings = qp.query().unwrap();
        assert_eq!((qp.mtu(), settings.read_depth()), (PathMtu::Mtu1024, 2));
        assert_eq!(settings.rnr_retries(), rnr_retries);
    }
}

#[test]
fn a_fixed_mtu_stays_in_the_type_and_a_shared_receive_queue_works() {
    let [client, mut server] = hosts();
    let mut srq = server
        .pd
        .shared_receive_queue::<Rc>(RecvCaps::default())
        .unwrap();
    srq.post_recv(server.buffer(8), 1).unwrap();
    let (mut client_qp, server_qp): (QueuePair<Rc, Rts<Mtu512>>, _) = meet(
        &mut listen(),
        |outgoing| {
            let local = client.local.clone().require_mtu::<Mtu512>().unwrap();
            let qp = client.builder(4).create().unwrap().init(&local).unwrap();
            outgoing.establish(qp, b"").unwrap().0
        },
        |incoming| {
            let builder = server
                .pd
                .queue_pair::<Rc>()
                .send(&server.cq, SendCaps::default());
            let qp = builder.shared_recv(&server.cq, &srq).create().unwrap();
            incoming.establish(qp, b"").unwrap().0
        },
    );
    assert_eq!(server_qp.mtu(), PathMtu::Mtu512);
    client_qp.post(SendRequest::new(b"shared")).unwrap();
    assert_eq!(server.bytes(1), b"shared");
}

#[test]
fn a_peer_is_gone_once_its_queue_pair_is_dropped_reset_stopped_or_aborted_and_not_before() {
    let ([client, server], mut listener) = (hosts(), listen());
    for ending in [
        None,
        Some(Stage::Reset),
        Some(Stage::Errored),
        Some(Stage::Rts),
    ] {
        let ((qp, its_peer), (_server_qp, peer)) = meet(
            &mut listener,
            |outgoing| outgoing.establish(client.init::<Rc>(1), b"").unwrap(),
            |incoming| incoming.establish(server.init::<Rc>(1), b"").unwrap(),
        );
        drop(its_peer.clone());
        assert!(!peer.wait_until_gone(Duration::from_millis(20)).unwrap());
        let _kept = ending.map(|stage| match stage {
            Stage::Reset => AnyQueuePair::from(qp.reset().unwrap()),
            Stage::Rts => qp.abort_handle().abort().map(|()| qp.into()).unwrap(),
            _ => qp.into_errored().unwrap().into(),
        });
        assert!(peer.wait_until_gone(PATIENCE).unwrap());
        assert!(!its_peer.wait_until_gone(Duration::ZERO).unwrap());
    }
}
