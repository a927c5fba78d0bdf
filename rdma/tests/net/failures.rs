//! Each way of failing has its own error, and hands the queue pair back.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::time::Duration;

use rdma::mtu::Mtu4096;
use rdma::net::{self, Listener, MAX_DATA};
use rdma::transport::{Rc, Uc};
use rdma::{Cause, Error};
use socket2::{Domain, Socket, Type};

use crate::common::{PATIENCE, assert_says};
use crate::{hosts, hosts_named, listen, meet, raw_client, read_frame, request_from};

/// What a client makes of a server that reads its request, and answers with `bytes`.
fn answered_with(bytes: &'static [u8]) -> Error {
    let ([client, _], server) = (hosts(), TcpListener::bind("127.0.0.1:0").unwrap());
    let outgoing = net::connect_timeout(server.local_addr().unwrap(), PATIENCE).unwrap();
    std::thread::spawn(move || {
        let (mut stream, _) = server.accept().unwrap();
        read_frame(&stream);
        stream.write_all(bytes).unwrap();
    });
    outgoing
        .establish(client.init::<Rc>(1), b"")
        .unwrap_err()
        .into()
}

#[test]
fn no_listener_is_named_with_its_address() {
    // Bound, so that the port stays ours, but not listening.
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket
        .bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())
        .unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    let error = net::connect(address).unwrap_err();
    assert!(matches!(error, Error::NoListener { .. }), "{error}");
    assert_says(error, &["nothing listens", &address.to_string()]);
}

#[test]
fn a_bad_or_busy_address_says_what_to_do() {
    assert_says(
        net::connect("127.0.0.1").unwrap_err(),
        &["a host and a port"],
    );
    let first = listen();
    assert_says(Listener::bind(first.local_addr()).unwrap_err(), &["in use"]);
}

#[test]
fn a_rejection_carries_its_reason_and_the_queue_pair_connects_afterwards() {
    let ([mut client, server], mut listener) = (hosts(), listen());
    let mut qp = client.init::<Rc>(4);
    qp.post_recv(client.buffer(8), 7).unwrap();
    let (refused, ()) = meet(
        &mut listener,
        |outgoing| outgoing.establish(qp, b"").unwrap_err(),
        |incoming| incoming.reject("full\x1b[2J").unwrap(),
    );
    let (error, qp) = refused.into_parts();
    assert!(matches!(&error, Error::Rejected { reason, .. } if reason == "full\x1b[2J"));
    assert!(!error.to_string().contains('\x1b'));
    assert_eq!(client.failure(7).cause(), Cause::Cancelled);
    meet(
        &mut listener,
        |outgoing| outgoing.establish(qp, b"").unwrap(),
        |incoming| incoming.establish(server.init::<Rc>(1), b"").unwrap(),
    );
}

#[test]
fn a_silent_server_and_a_client_that_never_confirms_time_out() {
    let ([client, server], mut listener) = (hosts(), listen());
    let timeout = Duration::from_millis(200);
    let _stream = raw_client(listener.local_addr(), &request_from(&client));
    listener.set_timeout(timeout);
    let at_server = listener
        .accept()
        .unwrap()
        .establish(server.init::<Rc>(1), b"");
    let outgoing = net::connect_timeout(listener.local_addr(), timeout).unwrap();
    for result in [at_server, outgoing.establish(client.init(1), b"")] {
        let (error, qp) = result.unwrap_err().into_parts();
        assert!(matches!(error, Error::TimedOut { .. }), "{error}");
        assert_says(error, &["no answer within 200ms"]);
        assert_eq!(qp.query().unwrap().stage(), rdma::Stage::Reset);
    }
}

#[test]
fn another_version_another_protocol_and_a_hang_up_are_told_apart() {
    let error = answered_with(b"TRDM\x07");
    assert!(
        matches!(
            error,
            Error::ProtocolVersion {
                local: 2,
                peer: 7,
                ..
            }
        ),
        "{error}"
    );
    assert_says(
        answered_with(b"HTTP/1.1 400"),
        &["HTTP/1.1", "check the port"],
    );
    assert_says(answered_with(b"TRDM\x02\x03\0\0"), &["out of turn"]);
    for cut_short in [&b""[..], b"TRDM\x02\x02\x00\x09abc"] {
        assert!(matches!(
            answered_with(cut_short),
            Error::Disconnected { .. }
        ));
    }
}

#[test]
fn oversized_data_is_refused_at_either_end() {
    let ([client, server], mut listener) = (hosts(), listen());
    let long = "x".repeat(MAX_DATA + 1);
    let outgoing = net::connect(listener.local_addr()).unwrap();
    let request = outgoing.establish(client.init::<Rc>(1), long.as_bytes());
    let connect =
        |outgoing: net::Outgoing| outgoing.establish(client.init::<Rc>(1), b"").unwrap_err();
    let (told, answer) = meet(&mut listener, connect, |incoming| {
        incoming.establish(server.init::<Rc>(1), long.as_bytes())
    });
    assert_says(told, &["rejected", "1025 bytes"]);
    let (_, rejection) = meet(&mut listener, connect, |incoming| incoming.reject(&long));
    for error in [
        request.unwrap_err().into(),
        answer.unwrap_err().into(),
        rejection.unwrap_err(),
    ] {
        assert!(
            matches!(
                error,
                Error::DataTooLong {
                    length: 1025,
                    limit: 1024,
                    ..
                }
            ),
            "{error}"
        );
    }
}

#[test]
fn both_ends_hear_of_a_transport_an_mtu_or_a_network_that_does_not_suit() {
    let [client, server] = hosts_named(["sim:mlx5,mtu=9000", "sim:mlx5,mtu=1500"]);
    let [infiniband, _] = hosts_named(["sim:mlx5,link=ib"; 2]);
    let serve =
        |incoming: net::Incoming| incoming.establish(server.init::<Rc>(1), b"").unwrap_err();
    let uc = |to: net::Outgoing| {
        to.establish(client.init::<Uc>(1), b"")
            .unwrap_err()
            .to_string()
    };
    let ib = |to: net::Outgoing| {
        to.establish(infiniband.init::<Rc>(1), b"")
            .unwrap_err()
            .to_string()
    };
    let fixed = |to: net::Outgoing| {
        let local = client.local.clone().require_mtu::<Mtu4096>().unwrap();
        let qp = client
            .builder::<Rc>(1)
            .create()
            .unwrap()
            .init(&local)
            .unwrap();
        to.establish(qp, b"").unwrap_err().to_string()
    };
    for ((told, found), words) in [
        (meet(&mut listen(), uc, serve), "transport is UC"),
        (
            meet(&mut listen(), fixed, serve),
            "disagree on the path MTU",
        ),
        (meet(&mut listen(), ib, serve), "one kind of network"),
    ] {
        assert_says(found, &[words]);
        assert_says(told, &["rejected", words]);
    }
}
