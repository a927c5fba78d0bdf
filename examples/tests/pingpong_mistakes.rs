//! Each mistake gives a non-zero exit, with the cause and the remedy.

mod support;

use std::io::Write;
use std::net::{Shutdown, TcpListener, TcpStream};

use support::{run, serve, start};

const RC: &str = "@rc_pingpong -d sim:mlx5";
const GOOD_RECORD: &str = "0000:000011:000001:00000000000000000000ffff7f000001\0";

/// A server must refuse its options before it waits for a client, or this would hang.
#[test]
fn impossible_options_are_refused_before_any_peer_is_awaited() {
    let cases: &[(&str, &[&str])] = &[
        (
            "-d mlx9_9",
            &["no RDMA device named \"mlx9_9\"", "sim:mlx5"],
        ),
        ("-d sim:mlx9", &["mlx9", "mlx5"]),
        ("-d sim:mlx5 -i 2", &["no port 2", "1 to 1"]),
        ("-d sim:mlx5 -g 7", &["slot 7", "empty", "use one of"]),
        (
            "-d sim:mlx5,mtu=1500 -m 4096",
            &["above the port's active MTU", "use 1024"],
        ),
        (
            "-d sim:mlx5,memlock=65536 -s 65536",
            &["locked-memory limit of 64 KiB", "ulimit -l"],
        ),
        ("-d sim:mlx5 -l 8", &["service level of 8", "0 to 7"]),
        ("-d sim:mlx5 -s 4294967295", &["longest message", "use -s"]),
        ("-m 1500", &["not one of 256", "carries 1024"]),
        ("-n 0", &["--iters", "from 1"]),
        ("-s 4q", &["--size", "whole number"]),
        ("-p 65536", &["--port", "65535"]),
        ("--timeout nan", &["--timeout", "seconds"]),
    ];
    for program in ["@rc_pingpong", "@uc_pingpong", "@srq_pingpong"] {
        for (flags, phrases) in cases {
            run(&format!("{program} --bind 127.0.0.1 {flags}")).failed(phrases);
        }
    }
}

#[test]
fn what_a_transport_or_a_device_lacks_is_named() {
    run("@ud_pingpong --loopback -d sim:mlx5,mtu=1500 -s 1025").failed(&["MTU", "use -s 1024"]);
    run("@ud_pingpong --loopback -m 1024").failed(&["'-m'"]);
    run("@uc_pingpong --loopback -d sim:hns").failed(&["UC"]);
    run("@srq_pingpong --loopback -q 256").failed(&["--num-qp", "255"]);
}

#[test]
fn the_c_tools_other_flags_are_refused_by_name() {
    for (short, long) in [
        ("-o", "--odp"),
        ("-O", "--iodp"),
        ("-P", "--prefetch"),
        ("-t", "--ts"),
        ("-j", "--dm"),
    ] {
        for flag in [short, long] {
            run(&format!("{RC} --loopback {flag}")).failed(&[short, long, "not supported"]);
        }
    }
}

#[test]
fn a_refused_connection_says_to_start_the_server() {
    // The port of a connection's client end is ours, and nothing listens on it.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let holder = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let port = holder.local_addr().unwrap().port();
    run(&format!("{RC} -p {port} 127.0.0.1")).failed(&["refused", "start the server first"]);
}

#[test]
fn a_port_in_use_says_to_choose_another() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    run(&format!("{RC} --bind 127.0.0.1 -p {port}")).failed(&["in use", "another -p"]);
}

#[test]
fn a_garbled_exchange_is_explained_at_either_end() {
    let terminal_codes = "\x1b[2J".repeat(13);
    let cases: [(&str, &[&str]); 5] = [
        (
            &terminal_codes,
            &["\\x1b[2J", "not LID:QPN:PSN:GID", "same kind of ping-pong"],
        ),
        (&GOOD_RECORD[..20], &["hung up", "same kind of ping-pong"]),
        ("", &["hung up"]),
        (&GOOD_RECORD.replace("000011", "000000"), &["0 queue pairs"]),
        (
            &GOOD_RECORD.replace("ffff7f000001", "000000000000"),
            &["GID", "-g"],
        ),
    ];
    let garble = |stream: &mut TcpStream, text: &str| {
        stream.write_all(text.as_bytes()).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
    };
    for (text, phrases) in cases {
        let (server, port) = serve(&format!("{RC} --timeout 100"));
        let mut to_server = TcpStream::connect(("127.0.0.1", port)).unwrap();
        garble(&mut to_server, text);
        server.finish().failed(phrases);

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let mut client = start(&format!("{RC} --timeout 100 -p {port} 127.0.0.1"));
        listener.set_nonblocking(true).unwrap();
        let (mut to_client, _) = client.until("connects", |_| listener.accept().ok());
        garble(&mut to_client, text);
        client.finish().failed(phrases);
    }
}

#[test]
fn a_peer_that_connects_and_says_nothing_is_given_up_on() {
    let (server, port) = serve(&format!("{RC} --timeout 0.2"));
    let _silent = TcpStream::connect(("127.0.0.1", port)).unwrap();
    server.finish().failed(&["silent for 200ms", "--timeout"]);
}
