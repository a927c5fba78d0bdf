//! `hello`, `kv_store`, `page_transfer` and `rdma_tunnel` on the software NIC.

mod support;

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};

use support::{example, listening, pair, run, serve, servers, start};

/// The usual locked-memory limit, whatever this machine's is.
const DEVICE: &str = "-d sim:mlx5,memlock=8388608 --timeout 120";

#[test]
fn hello_greets_in_forty_lines() {
    assert!(include_str!("../src/bin/hello.rs").lines().count() <= 40);
    for line in ["@hello", "@hello sim:hns", "@hello_stream"] {
        assert_eq!(run(line).succeeded(&[]).stdout, "hello over RDMA\n");
    }
    run("@hello nonesuch").failed(&["no RDMA device named", "sim:mlx5"]);
}

#[test]
fn kv_store_checks_itself_in_one_process_and_in_two() {
    run(&format!("@kv_store --loopback {DEVICE}")).stored(32);
    let server = "@kv_store -d sim:mlx4 --timeout 120 --exit-after 16";
    let [server, client] = pair(server, &format!("@kv_store {DEVICE} -c 16 -n 20"));
    server.succeeded(&["every buffer is back"]);
    client.stored(16);
}

#[test]
#[cfg_attr(qemu_user, ignore = "it takes minutes when emulated")]
fn kv_store_serves_a_thousand_connections_under_the_usual_limit_on_sockets() {
    let mut script = tempfile::NamedTempFile::new().unwrap();
    let flags = "--loopback -d sim:mlx5,memlock=unlimited -c 1000 -n 10 --timeout 120";
    writeln!(
        script,
        "ulimit -Sn 1024; exec '{}' {flags}",
        example("kv_store")
    )
    .unwrap();
    run(&format!("sh {}", script.path().display())).stored(1000);
}

#[test]
fn kv_store_outlives_killed_garbled_and_foreign_clients() {
    let (server, port) = serve(&format!("@kv_store {DEVICE}"));
    let client = |program: &str| format!("@{program} {DEVICE} -p {port} 127.0.0.1");
    run(&client("kv_store --put colour blue")).succeeded(&[]);

    // Doorbell pages, which are files on the software NIC, are kept for later queue pairs.
    let sockets = || {
        let files = std::fs::read_dir(format!("/proc/{}/fd", server.id())).unwrap();
        let targets = files.filter_map(|file| file.ok()?.path().read_link().ok());
        targets
            .filter(|target| target.to_string_lossy().starts_with("socket:"))
            .count()
    };
    let before = sockets();
    let mut doomed = start(&client("kv_store -c 16 -n 1000000000"));

    doomed.until("has connected", |_| (sockets() >= before + 8).then_some(()));
    drop(doomed);
    let mut garbled = TcpStream::connect(("127.0.0.1", port)).unwrap();
    garbled.write_all(b"GET / HTTP/1.1\r\n").unwrap();
    run(&client("page_transfer")).failed(&["rejected", "this is a kv_store server"]);

    run(&client("kv_store --get colour")).succeeded(&["blue\n"]);
    run(&client("kv_store --get shape")).failed(&["there is no key \"shape\""]);
    let long = "k".repeat(65);
    run(&client(&format!("kv_store --get {long}"))).failed(&["65 bytes", "limit of 64"]);
    support::eventually("the server to let go", || {
        (sockets() <= before).then_some(())
    });
}

#[test]
fn page_transfer_checks_its_pages_and_reconnects_in_one_process_and_in_two() {
    run(&format!("@page_transfer --loopback {DEVICE}")).transferred(3200, 4);
    let mixed = "@page_transfer -d sim:mlx5 --second-dev sim:hns --timeout 120 -s 1000";
    let [server, client] = pair(mixed, &format!("{mixed} -n 30 -b 64 --fail-every 3"));
    server.succeeded(&[]);
    client.transferred(1920, 10);
}

#[test]
fn page_transfer_names_what_does_not_fit() {
    let (_server, port) = serve(&format!("@page_transfer {DEVICE} --pages 64"));
    run(&format!("@page_transfer {DEVICE} -p {port} 127.0.0.1"))
        .failed(&["the server has --pages 64"]);
    run(&format!("@page_transfer --loopback {DEVICE} -b 65")).failed(&["lower --batch"]);
    run(&format!("@page_transfer --loopback {DEVICE} --pages 4096")).failed(&["ulimit -l"]);
}

#[test]
fn page_transfer_counts_its_pages_on_srd() {
    let efa = "-d sim:efa --timeout 120 -s 20000 --pages 64";
    let words = ["480 pages of 20000 bytes arrived intact"];
    run(&format!(
        "@page_transfer --loopback {efa} -n 30 --fail-every 4"
    ))
    .succeeded(&words);
    let client = format!("@page_transfer {efa} -n 30 --fail-every 7");
    let [server, client] = pair(&format!("@page_transfer {efa}"), &client);
    server.succeeded(&[]);
    client.succeeded(&words);
    run("@page_transfer --loopback -d sim:efa,generation=1").failed(&["no RDMA WRITE"]);
}

#[test]
fn kv_store_serves_around_stopped_clients() {
    servers::kv_store_serves_around_stopped_clients(DEVICE);
}

#[test]
fn rdma_tunnel_passes_a_cut_on_as_a_cut_and_never_picks_the_software_nic() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let end = |words: String| listening(start(&format!("@rdma_tunnel -d sim:mlx5 {words}")));
    let (exit, port) = end(format!("exit 127.0.0.1:0 {}", server.local_addr().unwrap()));
    let (_entry, port) = end(format!("entry 127.0.0.1:0 127.0.0.1:{port}"));
    let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let mut served = server.accept().unwrap().0;
    served.write_all(b"!").unwrap();
    client.read_exact(&mut [0]).unwrap();
    drop(exit);
    assert_eq!(
        client.read(&mut [0]).unwrap_err().kind(),
        ErrorKind::ConnectionReset
    );

    run("@rdma_tunnel entry nonsense 127.0.0.1:1").failed(&["a host and a port"]);
    if rdma::Device::list().unwrap().is_empty() {
        run("@rdma_tunnel exit 127.0.0.1:0 127.0.0.1:1").failed(&["RDMA device"]);
    }
}
