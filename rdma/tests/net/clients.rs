//! Clients that are slow, silent or garbled.

use std::io::Write;
use std::net::Shutdown;
use std::time::Duration;

use rdma::net::Listener;
use rdma::net::frame::Frame;
use rdma::transport::Rc;

use crate::common::{assert_says, pattern};
use crate::{hosts, listen, meet, raw_client, read_frame, request_from};

fn serves_a_real_client(listener: &mut Listener) {
    let [client, server] = hosts();
    let (_, (_, peer)) = meet(
        listener,
        |outgoing| outgoing.establish(client.init::<Rc>(1), b"real").unwrap(),
        |incoming| incoming.establish(server.init::<Rc>(1), b"").unwrap(),
    );
    assert_eq!(peer.data(), b"real");
}

#[track_caller]
fn assert_told(stream: &std::net::TcpStream, words: &str) {
    let Frame::Reject(reason) = read_frame(stream) else {
        panic!("it was not rejected");
    };
    assert_says(reason, &[words]);
}

#[test]
fn bad_clients_neither_block_nor_end_the_listener() {
    let mut listener = listen();
    listener.set_timeout(Duration::MAX);
    let client = |bytes: &[u8]| raw_client(listener.local_addr(), bytes);
    let (_silent, _half_way) = (client(b""), client(b"TRDM\x02\x01\x00\x40abc"));
    client(b"TR").shutdown(Shutdown::Both).unwrap();
    let told = [
        (
            client(b"GET / HTTP/1.1\r\n\r\n"),
            "not a typed-rdma program",
        ),
        (client(&pattern(1, 4096)), "not a typed-rdma program"),
        (client(b"TRDM\x01 and more"), "version 1"),
        (client(b"TRDM\x02\x01\xff\xff"), "claims 65535"),
        (client(b"TRDM\x02\x03\x00\x00"), "start with a request"),
    ];
    serves_a_real_client(&mut listener);
    for (stream, words) in &told {
        assert_told(stream, words);
    }
}

#[test]
fn a_request_that_comes_byte_by_byte_is_accepted() {
    let ([client, _], mut listener) = (hosts(), listen());
    let mut stream = raw_client(listener.local_addr(), b"");
    stream.set_nodelay(true).unwrap();
    for byte in request_from(&client) {
        assert!(listener.accept_timeout(Duration::ZERO).unwrap().is_none());
        stream.write_all(&[byte]).unwrap();
    }
    assert_eq!(listener.accept().unwrap().data(), b"by hand");
}

#[test]
fn a_silent_client_is_sent_away_after_the_timeout() {
    let mut listener = listen();
    listener.set_timeout(Duration::from_millis(20));
    let stream = raw_client(listener.local_addr(), b"TRD");
    let told = std::thread::spawn(move || assert_told(&stream, "no request came within 20ms"));
    while !told.is_finished() {
        assert!(
            listener
                .accept_timeout(Duration::from_millis(50))
                .unwrap()
                .is_none()
        );
    }
    told.join().unwrap();
}

#[test]
fn a_flood_of_silent_clients_holds_256_seats_and_the_oldest_make_way() {
    let mut listener = listen();
    listener.set_timeout(Duration::MAX);
    let flood: Vec<_> = (0..300)
        .map(|_| raw_client(listener.local_addr(), b""))
        .collect();
    serves_a_real_client(&mut listener);
    // The real client took a seat too.
    let (sent_away, seated) = flood.split_at(300 + 1 - 256);
    for stream in sent_away {
        assert_told(stream, "the server is busy");
    }
    for stream in seated {
        stream.set_nonblocking(true).unwrap();
        assert!(stream.peek(&mut [0]).is_err());
    }
}
