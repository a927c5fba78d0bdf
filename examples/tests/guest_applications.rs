//! `hello`, `kv_store`, `page_transfer` and `rdma_tunnel` on a real kernel's Soft-RoCE.

mod support;

use std::sync::{Mutex, MutexGuard, PoisonError};

use support::{eventually, listening, pair, run, servers, start};

/// The emulated machine is too slow for two of the large tests at once.
fn alone() -> MutexGuard<'static, ()> {
    static MACHINE: Mutex<()> = Mutex::new(());
    MACHINE.lock().unwrap_or_else(PoisonError::into_inner)
}

#[test]
fn hello_greets() {
    run("@hello rxe0").succeeded(&["hello over RDMA\n"]);
}

#[test]
fn kv_store_serves_a_hundred_connections() {
    let _alone = alone();
    run("@kv_store --loopback -d rxe0 -c 100 -n 10 --timeout 120").stored(100);
}

#[test]
fn page_transfer_checks_its_pages_and_reconnects() {
    let program = "@page_transfer -d rxe0 --timeout 120";
    let [server, client] = pair(program, &format!("{program} -n 20 --fail-every 5"));
    server.succeeded(&[]);
    client.transferred(320, 4);
}

#[test]
fn rdma_bench_connects_through_rdma_cm() {
    let flags = "--loopback -d rxe0:1 -R -q 2 -s 1K -n 10 -t 4 -r 4 -e --timeout 120";
    run(&format!("@rdma_bench write_bw {flags}"))
        .succeeded(&["rdma_cm QPs     : true", "\n 1024 "]);
}

/// The ends are on the software NIC, since Soft-RoCE carries nothing in another namespace.
#[test]
fn rdma_benchs_server_notices_a_client_whose_machine_vanishes() {
    for line in [
        "netns add bench1",
        "netns add bench2",
        "link add wire netns bench1 up type veth peer name wire netns bench2",
        "-n bench2 link set wire up",
        "-n bench1 address add 10.70.0.1/24 dev wire",
        "-n bench2 address add 10.70.0.2/24 dev wire",
    ] {
        run(&format!("ip {line}")).succeeded(&[]);
    }
    let program = |n| {
        format!(
            "ip netns exec bench{n} @rdma_bench -d sim:mlx5,mtu=1500,address=10.70.0.{n} --timeout 10"
        )
    };
    let shows = |line: &str, holds: &dyn Fn(&str) -> bool| {
        eventually(line, || holds(&run(line).stdout).then_some(()));
    };
    let server = start(&program(1));
    shows("ss -N bench1 -Hltn", &|sockets| sockets.contains("18515"));
    let client = start(&format!(
        "{} write_bw -s 8 -t 1 -e -n 100000000 10.70.0.1",
        program(2)
    ));
    // Set-up takes fewer packets than this, so the server is by then waiting with no time limit.
    let count = "ip netns exec bench1 cat /sys/class/net/wire/statistics/rx_packets";
    shows(count, &|packets| {
        packets
            .trim()
            .parse()
            .is_ok_and(|packets: u32| packets > 60)
    });
    run("ip -n bench2 link set wire down").succeeded(&[]);
    drop(client);
    server.finish().failed(&["the peer was silent"]);
    for name in ["bench1", "bench2"] {
        run(&format!("ip netns delete {name}")).succeeded(&[]);
    }
}

fn own_address() -> String {
    let local = rdma::Device::open("rxe0")
        .unwrap()
        .port(1)
        .unwrap()
        .address()
        .unwrap();
    local.gid_entry().gid().to_ip().to_string()
}

#[test]
fn kv_store_runs_over_rdma_cm() {
    let (program, ip) = ("@kv_store -R -d rxe0 --timeout 120", own_address());
    let (server, port) = listening(start(&format!("{program} --exit-after 16 -p 0")));
    run(&format!("{program} -c 16 -n 20 -p {port} {ip}")).stored(16);
    server.finish().succeeded(&["every buffer is back"]);
}

#[test]
fn kv_store_serves_around_stopped_clients() {
    let _alone = alone();
    servers::kv_store_serves_around_stopped_clients("-d rxe0 --timeout 120");
}

#[test]
fn rdma_tunnel_carries_a_hundred_streams_for_an_ordinary_user() {
    let _alone = alone();
    servers::tunnel_carries_a_hundred_streams("--rdma-cm", &own_address(), 20_000);
}
