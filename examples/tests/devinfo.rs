//! `devinfo` on the software NIC.

mod support;

use serde_json::Value;
use support::run;

#[test]
fn verbose_adds_the_limits_and_the_gids() {
    for family in ["mlx5", "mlx4", "hns"] {
        let line = format!("@devinfo -d sim:{family},mtu=1500");
        let brief = run(&line);
        brief.succeeded(&[
            &format!("\tprovider:\t\t\t{family}\n"),
            "\t\tport:\t1\n\t\t\tstate:\t\t\tPORT_ACTIVE (4)\n",
            "\t\t\tactive_mtu:\t\t1024 (3)\n",
        ]);
        assert!(!brief.stdout.contains("max_qp") && !brief.stdout.contains("GID["));
        run(&format!("{line} -v -i 1")).succeeded(&[
            "\tmax_qp:\t\t\t\t",
            "GID[  0]:\t\t::ffff:127.",
            "counter[out_of_buffer]:\t0\n",
        ]);
    }
}

#[test]
fn json_has_numbers_as_numbers() {
    let finished = run("@devinfo --json -d sim:mlx5,mtu=1500,memlock=unlimited");
    let all: Value = serde_json::from_str(&finished.succeeded(&[]).stdout).unwrap();
    let limits = rdma::Device::open("sim:mlx5").unwrap().attributes().clone();
    let device = &all["devices"][0];
    assert_eq!(device["max_qp"], limits.max_queue_pairs());
    assert_eq!(device["ports"][0]["active_mtu"], 1024);
    assert_eq!(device["ports"][0]["gids"][0]["type"], "RoCE v2");
    assert_eq!(device["ports"][0]["counters"]["out_of_buffer"], 0);
    assert_eq!(all["problems"], Value::Array(Vec::new()));
}

#[test]
fn a_low_locked_memory_limit_is_a_warning() {
    let finished = run("@devinfo -d sim:mlx5,memlock=1MiB");
    let warning = &finished.succeeded(&["PORT_ACTIVE"]).stderr;
    assert!(
        warning.contains("only 1024 KiB") && warning.contains("ulimit -l"),
        "{finished}"
    );
}

#[test]
fn an_unknown_device_or_port_fails_and_json_says_so_too() {
    run("@devinfo -d sim:mlx5 -i 3").failed(&["no port 3"]);
    run("@devinfo -d sim:mlx5:3").failed(&["no port 3"]);
    run("@devinfo -d sim:mlx5:1 --near gpu0").failed(&["gpu0", "3b:00.0"]);
    run("@devinfo -d sim:mlx5:1 --near ffff:ff:1f.7").failed(&["none at ffff:ff:1f.7"]);
    let finished = run("@devinfo -d mlx9_9 --json");
    let all: Value = serde_json::from_str(&finished.failed(&["mlx9_9"]).stdout).unwrap();
    assert!(all["problems"][0].as_str().unwrap().contains("mlx9_9"));
}

#[test]
fn the_list_is_the_machines_and_an_empty_one_comes_with_advice() {
    let devices = rdma::Device::list().unwrap();
    run("@devinfo -l").succeeded(&[&format!("{} HCA", devices.len())]);
    if devices.is_empty() {
        run("@devinfo").failed(&["no RDMA device found"]);
    }
}

#[test]
fn no_tool_panics_when_its_reader_has_gone() {
    for (line, code) in [
        ("devinfo -v -d sim:mlx5,memlock=1M", 0),
        ("devinfo -d nonesuch", 1),
        ("rc_pingpong -d sim:mlx5 --loopback -n 2 -e", 0),
        ("rdma_bench write_bw -d sim:mlx5 --loopback -n 2 -e", 0),
        (
            "page_transfer -d sim:mlx5 --loopback -n 4 --fail-every 2",
            0,
        ),
        ("cm_ping -c -a 127.0.0.1 -p 1", 1),
    ] {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = support::command(&format!("@{line}"));
        command.stdout(closed.try_clone().unwrap()).stderr(closed);
        assert_eq!(command.status().unwrap().code(), Some(code), "{line}");
    }
}
