//! `rdma_bench` on the software NIC. It checks the data that it moves, so success means that too.

mod support;

use serde_json::Value;
use support::{Finished, pair, run};

const QUICK: &str = "-n 40 --timeout 100";

fn results(finished: &Finished) -> Vec<Value> {
    let all: Value = serde_json::from_str(&finished.succeeded(&[]).stdout).unwrap();
    assert_eq!(all["software_nic"], true);
    all["results"].as_array().unwrap().clone()
}

#[test]
fn every_test_runs_on_every_family_and_its_figures_agree_with_each_other() {
    for family in ["mlx5", "mlx4", "hns"] {
        let rows = results(&run(&format!(
            "@rdma_bench --loopback -d sim:{family} -s 3000 -t 8 -r 4 --json {QUICK}"
        )));
        let names: Vec<_> = rows
            .iter()
            .map(|row| row["test"].as_str().unwrap())
            .collect();
        assert_eq!(
            names.join(" "),
            "send_bw write_bw read_bw atomic_bw send_lat write_lat read_lat atomic_lat"
        );
        let figure = |row: &Value, name: &str| row[name].as_f64().unwrap();
        for row in &rows[..4] {
            let average = figure(row, "average_bytes_per_second");
            assert!(0.0 < average && average <= figure(row, "peak_bytes_per_second"));
            let bytes = average / figure(row, "messages_per_second");
            assert_eq!(bytes.round(), figure(row, "bytes"));
        }
        for row in &rows[4..] {
            let times = ["min_us", "median_us", "p99_us", "p99_9_us", "max_us"]
                .map(|name| figure(row, name));
            assert!(times[0] > 0.0 && times.is_sorted(), "{row}");
        }
    }
}

#[test]
fn a_range_of_sizes_crosses_the_inline_limit_between_two_processes() {
    let client = format!("@rdma_bench all -d sim:mlx5 -a -s 100 -e --json {QUICK}");
    let [server, client] = pair("@rdma_bench -d sim:hns --timeout 100", &client);
    assert_eq!(server.succeeded(&[]).stdout, "");
    let rows = results(&client);
    let writes = rows.iter().filter(|row| row["test"] == "write_lat");
    let sizes: Vec<_> = writes.map(|row| row["bytes"].as_u64().unwrap()).collect();
    assert_eq!(sizes, [2, 4, 8, 16, 32, 64, 100]);
}

#[test]
fn no_mix_of_depth_list_and_signalling_stalls() {
    for (depth, list, interval) in [
        (1, 1, 1),
        (8, 8, 8),
        (8, 3, 7),
        (8, 5, 4),
        (8, 1, 8),
        (9, 5, 9),
        (64, 7, 2),
    ] {
        let flags =
            format!("-d sim:mlx5 -s 64 -e -t {depth} -l {list} -Q {interval} --json {QUICK}");
        let rows = results(&run(&format!("@rdma_bench write_bw --loopback {flags}")));
        assert_eq!(rows[0]["iterations"], 40);
    }
}

#[test]
fn the_tables_have_perftests_columns() {
    let line = format!("--loopback -d sim:mlx5 -e -F -m 1024 {QUICK}");
    run(&format!("@rdma_bench ib_write_bw {line}")).succeeded(&[
        "BW average[MB/sec]",
        "\n 65536 ",
        ": 1024\n",
    ]);
    run(&format!("@rdma_bench read --report_gbits -s 9 {line}"))
        .succeeded(&["BW peak[Gb/sec]", "MsgRate[Mpps]"]);
    run(&format!("@rdma_bench SEND_LAT {line}")).succeeded(&[
        "t_typical[usec]",
        "99.9% percentile",
        "\n 2 ",
    ]);
}

#[test]
fn mistakes_are_named() {
    run("@rdma_bench wrote_bw --loopback").failed(&["wrote_bw", "write_bw"]);
    run("@rdma_bench --loopback -d sim:mlx5 -t 4 -l 5").failed(&["-l", "1 to 4"]);
    run("@rdma_bench --loopback -d sim:mlx5 -I 100000").failed(&["inline"]);
    run("@rdma_bench --loopback -d sim:mlx5,memlock=1048576 -a").failed(&["ulimit -l"]);
    let [server, client] = pair(
        "@rdma_bench -d sim:mlx5 --timeout 1",
        "@rc_pingpong -d sim:mlx5",
    );
    server.failed(&["is the peer rdma_bench"]);
    client.failed(&["same kind of ping-pong"]);
}

#[test]
fn perftests_other_flags_and_a_lone_host_work() {
    let server = "@rdma_bench -d sim:hns:1 --timeout 100";
    let flags = "-s 4K -q 3 -b -o 2 -u 18 --tclass 106 -t 8 -r 4 -e";
    let [server, client] = pair(
        server,
        &format!("@rdma_bench -d sim:mlx5 {flags} --json {QUICK}"),
    );
    server.succeeded(&[]);
    let rows = results(&client);
    assert_eq!((rows.len(), &rows[0]["bytes"]), (8, &4096.into()));
    client.succeeded(&[
        "\"queue_pairs\": 3",
        "\"bidirectional\": true",
        "\"tclass\": 106",
    ]);
}

#[test]
fn unreliable_transports_run_the_tests_that_they_carry() {
    for (flags, tests) in [
        (
            "-c uc -s 3000",
            "send_bw:3000 write_bw:3000 send_lat:3000 write_lat:3000",
        ),
        ("-c UD -m 1024 -q 2 -b", "send_bw:1024 send_lat:2"),
    ] {
        let rows = results(&run(&format!(
            "@rdma_bench --loopback -d sim:mlx5 -e {flags} --json {QUICK}"
        )));
        let name = |row: &Value| format!("{}:{}", row["test"].as_str().unwrap(), row["bytes"]);
        assert_eq!(rows.iter().map(name).collect::<Vec<_>>().join(" "), tests);
    }
}

#[test]
fn a_duration_takes_the_place_of_a_count() {
    for test in ["send_bw", "send_lat"] {
        let start = std::time::Instant::now();
        let flags = "--loopback -d sim:mlx5 -s 64 -e -D 0.3 --timeout 100 --json";
        let rows = results(&run(&format!("@rdma_bench {test} {flags}")));
        assert!(start.elapsed().as_secs_f64() >= 0.3);
        assert!(rows[0]["iterations"].as_u64() >= Some(8));
    }
}

#[test]
fn flags_that_cannot_be_honoured_are_refused_by_name() {
    for (flags, words) in [
        ("-O", "perftest's -O (--dualport) is not supported"),
        ("--use_cuda=0", "perftest's --use_cuda is not supported"),
        ("-c XRC", "RC, UC, UD"),
        ("read_bw -c UC", "read_bw needs another transport"),
        ("-c UD -R", "-R needs -c RC"),
        ("-c UD -s 8K", "4096 bytes"),
        ("send_lat -b", "for bandwidth tests"),
        ("-s 4Q", "such as 4K"),
    ] {
        run(&format!("@rdma_bench --loopback -d sim:mlx5 {flags}")).failed(&[words]);
    }
}

#[test]
fn srd_runs_what_each_generation_of_efa_has() {
    for (generation, expected) in [
        (2, "send_bw write_bw read_bw send_lat write_lat read_lat"),
        (1, "send_bw read_bw send_lat read_lat"),
        (0, "send_bw send_lat"),
    ] {
        let device = format!("-d sim:efa,generation={generation}");
        let rows = results(&run(&format!(
            "@rdma_bench --loopback -c SRD {device} -l 3 --json {QUICK}"
        )));
        let names: Vec<_> = rows
            .iter()
            .map(|row| row["test"].as_str().unwrap())
            .collect();
        assert_eq!(names.join(" "), expected);
    }
    for (flags, words) in [
        ("-d sim:efa", "use -c SRD"),
        ("-d sim:mlx5 -c SRD", "only EFA has SRD"),
        ("-d sim:efa -c SRD -Q 4", "SRD signals every request"),
        ("-d sim:efa -c SRD atomic_bw", "SRD no atomics"),
        (
            "-d sim:efa,generation=1 -c SRD write_bw",
            "cannot run write_bw",
        ),
    ] {
        run(&format!("@rdma_bench --loopback {flags}")).failed(&[words]);
    }
}
