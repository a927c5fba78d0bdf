//! `devinfo` against `ibv_devinfo`, and machines that are set up wrongly, on a real kernel.

mod support;

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use support::{AS_NOBODY, eventually, run, run_after};

const MIB: usize = 1 << 20;

/// These tests change which devices there are, so they take turns.
static MACHINE: Mutex<()> = Mutex::new(());

fn fields(text: &str) -> BTreeMap<&str, &str> {
    let pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs
        .map(|(name, value)| (name.trim(), value.trim()))
        .collect()
}

#[test]
fn devinfo_agrees_with_ibv_devinfo_on_every_field_that_both_print() {
    let _turn = MACHINE.lock().unwrap_or_else(PoisonError::into_inner);
    let (ours, theirs) = (run("@devinfo -v"), run("ibv_devinfo -v"));
    assert_eq!(ours.stderr, "");
    let theirs = fields(&theirs.succeeded(&["GID[  2]"]).stdout);
    let mut only_ours = Vec::new();
    for (name, value) in fields(&ours.succeeded(&["GID[  2]"]).stdout) {
        match theirs.get(name) {
            // The C tool adds the kernel's code, which we do not keep.
            Some(theirs) if matches!(name, "active_width" | "active_speed") => {
                assert_eq!(theirs.split(" (").next(), Some(value), "{name}");
            }
            Some(theirs) => assert_eq!(value, *theirs, "{name}"),
            None if name.starts_with("counter[") => {}
            None => only_ours.push(name),
        }
    }
    assert_eq!(only_ours, ["atomics", "provider"]);
    assert_eq!(run("@devinfo -l").stdout, run("ibv_devinfo -l").stdout);
}

#[test]
fn an_ordinary_user_is_held_to_the_locked_memory_limit() {
    let _turn = MACHINE.lock().unwrap_or_else(PoisonError::into_inner);
    let flags = format!("--loopback -e -c -n 2 -m 4096 -s {MIB} --timeout 60");
    run_after("ulimit -l 8192", AS_NOBODY, "rc_pingpong", &flags).bounced(MIB, 2);
    for (kib, limit) in [(64, "limit of 64 KiB"), (0, "limit of 0 bytes")] {
        let setup = format!("ulimit -l {kib}");
        run_after(&setup, AS_NOBODY, "rc_pingpong", &flags).failed(&[limit, "ulimit -l"]);
        let finished = run_after(&setup, AS_NOBODY, "devinfo", "");
        assert!(
            finished.succeeded(&[]).stderr.contains("ulimit -l"),
            "{finished}"
        );
    }
}

#[test]
fn a_missing_or_forbidden_node_is_named_and_no_software_device_stands_in() {
    let _turn = MACHINE.lock().unwrap_or_else(PoisonError::into_inner);
    let hidden = "mount -t tmpfs none /dev/infiniband";
    let forbidden = format!(
        "cp -a /dev/infiniband/uverbs0 /run/\n{hidden}\nmv /run/uverbs0 /dev/infiniband/\nchmod 600 /dev/infiniband/*"
    );
    for (program, flags) in [("rc_pingpong", "--loopback"), ("devinfo", "")] {
        run_after(hidden, "", program, flags).failed(&["uverbs0 is missing", "--device"]);
        run_after(&forbidden, AS_NOBODY, program, flags)
            .failed(&["no permission", "read and write"]);
    }
}

#[test]
fn a_device_with_no_driver_of_ours_goes_through_libibverbs() {
    let _turn = MACHINE.lock().unwrap_or_else(PoisonError::into_inner);
    let disguise = "mount -t tmpfs none /sys/class/infiniband
                    mkdir -p /sys/class/infiniband/rxe0/device /sys/class/infiniband/rxe0/ports/1
                    ln -s ../irdma /sys/class/infiniband/rxe0/device/driver";
    run_after(disguise, "", "devinfo", "").succeeded(&["irdma, through libibverbs"]);
    run("@devinfo -d VERBS:rxe0").succeeded(&["rxe, through libibverbs"]);
    run("@devinfo -d verbs:absent").failed(&["no RDMA device named", "rxe0"]);
}

#[test]
fn a_missing_libibverbs_or_driver_names_its_package_and_our_own_driver_needs_neither() {
    let _turn = MACHINE.lock().unwrap_or_else(PoisonError::into_inner);
    let no_library = "mount --bind /dev/null $(realpath /usr/lib/*/libibverbs.so.1)";
    let no_driver = "mount -t tmpfs none /etc/libibverbs.d";
    for (hide, says) in [(no_library, "libibverbs1"), (no_driver, "no driver for it")] {
        run_after(hide, "", "devinfo", "-d verbs:rxe0").failed(&[says, "ibverbs-providers"]);
    }
    run_after(no_library, "", "devinfo", "-d rxe0").succeeded(&[]);
}

/// A second device, on a link that is down and has no address. Its name sorts first.
struct SecondDevice;

impl SecondDevice {
    fn add() -> Self {
        run("ip link add spare mtu 1500 type dummy").succeeded(&[]);
        run("rdma link add a_rxe type rxe netdev spare").succeeded(&[]);
        Self
    }
}

impl Drop for SecondDevice {
    fn drop(&mut self) {
        run("rdma link delete a_rxe");
        run("ip link delete spare");
    }
}

#[test]
fn each_step_of_bringing_a_port_up_is_asked_for() {
    let _turn = MACHINE.lock().unwrap_or_else(PoisonError::into_inner);
    let _device = SecondDevice::add();
    let warning = || run("@devinfo -d a_rxe").succeeded(&[]).stderr.clone();
    let pingpong = "@rc_pingpong -d a_rxe --loopback -e -n 2 --timeout 60";

    assert!(warning().contains("port 1 is down"));
    run(pingpong).failed(&["port 1 is down", "bring its link up"]);

    run("ip link set spare up").succeeded(&[]);
    eventually("the port", || {
        warning().contains("give spare an IP address").then_some(())
    });

    run("ip address add 198.51.100.1/24 dev spare").succeeded(&[]);
    eventually("the GID", || warning().is_empty().then_some(()));
    run(pingpong).bounced(4096, 2);
    run(&format!("{pingpong} -g 9")).failed(&["slot 9", "198.51.100.1"]);
    run(&format!("{pingpong} -m 2048")).failed(&["above the port's active MTU", "use 1024"]);

    // As in a container, the first device listed has no node.
    let only_rxe0 = "cp -a /dev/infiniband/uverbs0 /run/
                     mount -t tmpfs none /dev/infiniband
                     mv /run/uverbs0 /dev/infiniband/";
    let flags = "--loopback -e -n 2 --timeout 60";
    run_after(only_rxe0, "", "rc_pingpong", flags).succeeded(&["192.0.2.1"]);
}

#[test]
fn near_the_descriptor_limit_the_list_is_an_error_and_not_empty() {
    let _turn = MACHINE.lock().unwrap_or_else(PoisonError::into_inner);
    run("prlimit --nofile=4 @devinfo -l").failed(&["ulimit -n"]);
}

#[test]
fn in_exclusive_mode_a_namespace_lists_only_its_own_devices() {
    let _turn = MACHINE.lock().unwrap_or_else(PoisonError::into_inner);
    // The kernel refuses while any namespace that an earlier test deleted is still going away.
    let set = |mode| {
        let mut command = std::process::Command::new("rdma");
        command.args(["system", "set", "netns", mode]);
        eventually("the mode to change", || {
            command.output().unwrap().status.success().then_some(())
        });
    };
    set("exclusive");
    run("ip netns add alone").succeeded(&[]);
    let listed = run("ip netns exec alone @devinfo -l");
    run("ip netns delete alone").succeeded(&[]);
    set("shared");
    listed.succeeded(&["0 HCA"]);
}
