//! Debian's curl and Redis through `rdma_tunnel`, and an ordinary user's limits. This needs root;
//! `cargo xtask tunnel` installs the programs and runs it.

mod support;

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::{fs, thread};

use support::{Program, listening, run, start};

/// The usual locked-memory limit, whatever this machine's is.
const LIMIT: &str = "memlock=8388608";

/// Both ends of a tunnel to a server on this port, and the port of its entry.
fn tunnel(server: u16) -> ([Program; 2], u16) {
    let end = |words: String| listening(start(&format!("@rdma_tunnel {words}")));
    let (exit, port) = end(format!(
        "-d sim:hns,{LIMIT} exit 127.0.0.1:0 127.0.0.1:{server}"
    ));
    let (entry, port) = end(format!(
        "-d sim:mlx5,{LIMIT} entry 127.0.0.1:0 127.0.0.1:{port}"
    ));
    ([entry, exit], port)
}

#[test]
fn curl_fetches_a_hundred_megabytes() {
    let folder = tempfile::tempdir().unwrap();
    let [sent, fetched] =
        ["sent", "fetched"].map(|name| folder.path().join(name).display().to_string());
    let mut body = vec![0; 100_000_000];
    fastrand::Rng::with_seed(1).fill(&mut body);
    fs::write(&sent, &body).unwrap();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let (_tunnel, port) = tunnel(server.local_addr().unwrap().port());
    // With no length, only the end of the stream tells curl that it has everything.
    thread::spawn(move || {
        let mut client = server.accept().unwrap().0;
        BufReader::new(&client)
            .lines()
            .find(|line| line.as_ref().unwrap().is_empty());
        client.write_all(b"HTTP/1.0 200 OK\r\n\r\n").unwrap();
        client.write_all(&body).unwrap();
    });
    run(&format!(
        "curl -q --noproxy * -fsS -o {fetched} http://127.0.0.1:{port}/"
    ))
    .succeeded(&[]);
    let sum = |path: &str| run(&format!("sha256sum {path}")).succeeded(&[]).stdout[..64].to_owned();
    assert_eq!(sum(&fetched), sum(&sent));
}

#[test]
fn redis_benchmark_runs_with_fifty_connections() {
    let free = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let folder = tempfile::tempdir().unwrap();
    let mut redis = start(&format!(
        "redis-server --bind 127.0.0.1 --port {free} --dir {}",
        folder.path().display()
    ));
    redis.until("listens", |_| TcpStream::connect(("127.0.0.1", free)).ok());
    let (_tunnel, port) = tunnel(free);
    let address = format!("-h 127.0.0.1 -p {port}");
    run(&format!(
        "redis-benchmark {address} -c 50 -n 5000 -d 1000 -t set,get,incr -q"
    ))
    .succeeded(&["SET: ", "GET: ", "INCR: ", "requests per second"]);
    let counter = run(&format!("redis-cli {address} get counter:__rand_int__"));
    assert_eq!(counter.succeeded(&[]).stdout, "5000\n");
}

#[test]
fn a_hundred_streams_work_for_an_ordinary_user() {
    support::servers::tunnel_carries_a_hundred_streams("-d sim:mlx4", "127.0.0.1", 50_000);
}
