//! The ping-pongs against rdma-core's, on a real kernel's Soft-RoCE.

mod support;

use support::{pair_in_guest, run};

const MIB: usize = 1 << 20;
const IPV4_GID: &str = "-g 1";

/// Runs ours against the C tool, as the server and then as the client. Only the C tool gets `-g`.
fn in_both_roles(program: &str, size: usize, iterations: usize, flags: &str) {
    let flags = format!("-d rxe0 -c -s {size} -n {iterations} {flags}");
    let ours = format!("@{program} {flags} --timeout 60");
    let theirs = format!("ibv_{program} {flags} {IPV4_GID}");
    for (server, client) in [(&ours, &theirs), (&theirs, &ours)] {
        for end in pair_in_guest(server, client, "127.0.0.1") {
            end.bounced(size, iterations);
        }
    }
}

/// Every MTU is used both polling and sleeping, and sizes fall on both sides of packet boundaries.
#[test]
fn rc_covers_every_mtu_and_sizes_from_a_byte_to_a_mebibyte() {
    let cases = [
        (256, 1, 257),
        (512, 65536, 511),
        (1024, 1025, MIB),
        (2048, 2048, 100_001),
        (4096, MIB, 1),
    ];
    for (mtu, polled_size, slept_size) in cases {
        for (size, waiting) in [(polled_size, ""), (slept_size, "-e")] {
            let iterations = if size == MIB { 3 } else { 20 };
            in_both_roles(
                "rc_pingpong",
                size,
                iterations,
                &format!("-m {mtu} -r 8 {waiting}"),
            );
        }
    }
}

#[test]
fn rc_runs_with_the_defaults() {
    in_both_roles("rc_pingpong", 4096, 1000, "-e -N");
}

#[test]
fn uc_works_in_both_roles() {
    in_both_roles("uc_pingpong", 1, 20, "-m 256");
    in_both_roles("uc_pingpong", 10_000, 20, "-e -r 8");
}

#[test]
fn ud_works_in_both_roles() {
    in_both_roles("ud_pingpong", 1, 20, "");
    in_both_roles("ud_pingpong", 4096, 20, "-e -r 8");
}

#[test]
fn srq_works_in_both_roles() {
    in_both_roles("srq_pingpong", 4096, 100, "");
    in_both_roles("srq_pingpong", 1, 50, "-e -q 3 -r 8");
    // Here we have fewer buffers than queue pairs.
    in_both_roles("srq_pingpong", MIB, 6, "-e -q 4 -m 4096");
}

#[test]
fn the_gid_follows_the_peer_onto_ipv6() {
    for program in ["rc_pingpong", "ud_pingpong"] {
        let ours = format!("@{program} -e -c -n 5 -s 100 --timeout 60");
        let theirs = format!("ibv_{program} -e -c -n 5 -s 100 -g 2");
        // As the server we see the client's GID. As the client we see only the server's address.
        let [as_server, _] = pair_in_guest(&ours, &theirs, "127.0.0.1");
        let [_, as_client] = pair_in_guest(&ours, &ours, "2001:db8::1");
        for end in [as_server, as_client] {
            assert_eq!(
                end.bounced(100, 5)
                    .stdout
                    .matches("GID 2001:db8::1")
                    .count(),
                2,
                "{end}"
            );
        }
    }
}

#[test]
fn loopback_finds_the_real_device() {
    for program in ["rc_pingpong", "uc_pingpong", "ud_pingpong", "srq_pingpong"] {
        let finished = run(&format!(
            "@{program} --loopback -e -c -n 20 -s 1024 --timeout 60"
        ));
        finished.bounced(1024, 20).succeeded(&["192.0.2.1"]);
    }
}

#[test]
fn the_benchmark_moves_checked_data_with_every_operation() {
    let finished = run("@rdma_bench --loopback -e -n 20 -t 8 -l 2 -s 5000 --timeout 60");
    finished.succeeded(&["rxe0", "send_bw", "write_lat", "read_bw", "atomic_lat"]);
}
