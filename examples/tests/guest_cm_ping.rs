//! `cm_ping` against rdma-core's `rping` and against itself, on a real kernel.

mod support;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

use support::{AS_NOBODY, Finished, Program, run, run_after, start};

/// The addresses of the device under test; by default those of `rxe0`.
static IPV4: LazyLock<String> = LazyLock::new(|| address("RDMA_TEST_IPV4", "192.0.2.1"));
static IPV6: LazyLock<String> = LazyLock::new(|| address("RDMA_TEST_IPV6", "2001:db8::1"));

fn address(variable: &str, default: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| default.to_owned())
}

/// Starts a server, and gives the flags that lead a client to it.
fn serve(program: &str, host: &str, flags: &str) -> (Program, String) {
    static NEXT_PORT: AtomicU16 = AtomicU16::new(21000);
    let port = NEXT_PORT.fetch_add(1, Ordering::Relaxed);
    let place = format!("-a {host} -p {port}");
    let mut server = start(&format!("{program} -s {place} {flags}"));
    let listening = format!("state LISTEN ps TCP pid {} ", server.id());
    server.until("listens", |_| {
        let table = run("rdma resource show cm_id").stdout;
        table.contains(&listening).then_some(())
    });
    (server, place)
}

/// Both succeed, and print the same pings.
fn assert_agree(server: &str, client: &str, host: &str, count: usize, size: usize) -> Finished {
    let flags = format!("-v -V -C {count} -S {size}");
    let (server, place) = serve(server, host, &flags);
    let client = run(&format!("{client} -c {place} {flags}"));
    client.succeeded(&["ping data: rdma-ping-0: ABC"]);
    let lengths: Vec<_> = client.stdout.lines().map(str::len).collect();
    assert_eq!(lengths, vec!["ping data: ".len() + size - 1; count]);
    let server = server.finish();
    let heard = server.succeeded(&[]).stdout.replace("server ping", "ping");
    assert_eq!(heard, client.stdout);
    server
}

#[test]
fn our_client_pings_rping() {
    let (ipv4, ipv6) = (&*IPV4, &*IPV6);
    assert_agree("rping", "@cm_ping", ipv4, 3, 23);
    assert_agree("rping", &format!("@cm_ping -I {ipv6}"), ipv6, 1, 65535);
    run(&format!("@cm_ping -c -a {ipv4} -I 192.0.2.99"))
        .failed(&["no RDMA device has the address 192.0.2.99"]);
}

#[test]
fn rping_pings_our_server() {
    // The text repeats after 58 pings, and our server checks it against its own.
    let server = assert_agree("@cm_ping", "rping", &IPV4, 60, 64);
    assert!(server.stderr.contains("echoed 60 pings"), "{server}");
    assert_agree("@cm_ping", "rping", &IPV6, 1, 65535);
}

#[test]
fn our_client_pings_our_server() {
    assert_agree("@cm_ping", "@cm_ping", &IPV4, 3, 5000);
}

#[test]
fn a_ping_too_large_for_the_server_is_explained_at_both_ends() {
    let (server, place) = serve("@cm_ping", &IPV4, "");
    run(&format!("@cm_ping -c {place} -S 65")).failed(&["peer disconnected", "-S"]);
    server.finish().failed(&["65 bytes", "takes 64", "-S"]);
}

#[test]
fn a_client_notices_that_its_server_was_killed() {
    let (server, place) = serve("rping", &IPV4, "");
    let mut client = start(&format!("@cm_ping -c {place} -v --timeout 600"));
    client.until("pings", |client| client.stdout().find("ping data"));
    drop(server);
    client.finish().failed(&["the peer"]);
}

#[test]
fn a_port_with_no_server_is_named() {
    let host = &*IPV4;
    run(&format!("@cm_ping -c -a {host} -p 9")).failed(&[&format!("nothing listens at {host}:9")]);
}

#[test]
fn a_missing_or_forbidden_node_and_a_privileged_port_say_what_to_do() {
    let hide = "mount -t tmpfs none /dev/infiniband";
    run_after(hide, "", "cm_ping", "-s").failed(&["rdma_cm is missing", "modprobe rdma_ucm"]);
    let forbid = format!("{hide}; install -m 600 /dev/null /dev/infiniband/rdma_cm");
    run_after(&forbid, AS_NOBODY, "cm_ping", "-s").failed(&["no permission", "--device"]);
    run_after("", AS_NOBODY, "cm_ping", "-s -p 80").failed(&["port 80", "1024"]);
}
