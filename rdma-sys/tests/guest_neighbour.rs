//! The neighbour lookup against a real kernel's tables. It needs root: run `cargo xtask vm`.
//!
//! Each test's thread moves to a network namespace of its own, joined to one more by a veth pair.
#![allow(unsafe_code)]

use std::io::Write;
use std::net::{IpAddr, Ipv6Addr};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use rdma_sys::Errno;
use rdma_sys::neighbour::{Error, NextHop, resolve};

const NEAR: [u8; 6] = [2, 0, 0, 0, 0, 1];
const FAR: [u8; 6] = [2, 0, 0, 0, 0, 2];
const FAR_ON_VLAN: [u8; 6] = [2, 0, 0, 0, 0, 3];
const OTHER: [u8; 6] = [2, 0, 0, 0, 0, 4];

const NEAR_INDEX: u32 = 10;
const VLAN_INDEX: u32 = 11;
const V4: &str = "192.0.2.1";
const V6: &str = "2001:db8::1";

fn ip(commands: &str) {
    ip_with(&[], commands);
}

fn ip_with(options: &[&str], commands: &str) {
    let mut ip = Command::new("ip");
    ip.args(options).args(["-batch", "-"]).stdin(Stdio::piped());
    let mut ip = ip.spawn().unwrap();
    writeln!(ip.stdin.take().unwrap(), "{commands}").unwrap();
    assert!(ip.wait().unwrap().success(), "{commands}");
}

fn enter_network() {
    static NETWORKS: AtomicU32 = AtomicU32::new(0);
    let far = format!("neighbour{}", NETWORKS.fetch_add(1, Ordering::Relaxed));
    // SAFETY: the call takes no pointer, and moves only this thread.
    Errno::check(unsafe { libc::unshare(libc::CLONE_NEWNET) }).expect("a namespace needs root");
    ip(&format!(
        "netns add {far}
        link set lo up
        link add near index {NEAR_INDEX} address 2:0:0:0:0:1 type veth peer name far address 2:0:0:0:0:2 netns {far}
        link add near.7 index {VLAN_INDEX} link near type vlan id 7
        address add {V4}/24 dev near
        address add {V6}/64 dev near nodad
        address add fe80::1/64 dev near nodad
        address add 198.51.100.1/24 dev near.7
        address add 2001:db8:7::1/64 dev near.7 nodad
        link set near up
        link set near.7 up"
    ));
    ip_with(
        &["-n", &far],
        "link add far.7 link far address 2:0:0:0:0:3 type vlan id 7
        address add 192.0.2.2/24 dev far
        address add 2001:db8::2/64 dev far nodad
        address add fe80::2/64 dev far nodad
        address add 198.51.100.2/24 dev far.7
        address add 2001:db8:7::2/64 dev far.7 nodad
        link set far up
        link set far.7 up",
    );
    // It then ends with this process. Later tests need a machine with no other namespace.
    std::mem::forget(std::fs::File::open(format!("/run/netns/{far}")).unwrap());
    ip(&format!("netns delete {far}"));
}

fn lookup(from: &str, interface: u32, to: &str) -> Result<NextHop, Error> {
    let gid = |address: &str| match address.parse().unwrap() {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    let [from, to] = [from, to].map(gid).each_ref().map(Ipv6Addr::octets);
    resolve(from, interface, to)
}

#[track_caller]
fn assert_leads(from: &str, to: &str, mac: [u8; 6]) {
    let hop = NextHop { mac, vlan: None };
    assert_eq!(lookup(from, NEAR_INDEX, to), Ok(hop), "{from} to {to}");
}

#[test]
fn an_unknown_neighbour_on_the_link_is_resolved() {
    enter_network();
    assert_leads(V4, "192.0.2.2", FAR);
    assert_leads(V6, "2001:db8::2", FAR);
    assert_leads("fe80::1", "fe80::2", FAR);
}

#[test]
fn resolving_needs_no_privilege() {
    const NOBODY: libc::uid_t = 65534;
    enter_network();
    // SAFETY: the call takes no pointer. Unlike libc's wrapper, it changes only this thread.
    Errno::check(unsafe { libc::syscall(libc::SYS_setuid, NOBODY) }).unwrap();
    assert_leads(V4, "192.0.2.2", FAR);
    assert_leads(V6, "2001:db8::2", FAR);
}

#[test]
fn the_table_is_believed_but_a_failed_entry_is_tried_again() {
    enter_network();
    ip(
        "neighbour add 192.0.2.9 lladdr 2:0:0:0:0:4 dev near nud stale
        neighbour add 192.0.2.2 dev near nud failed",
    );
    assert_leads(V4, "192.0.2.9", OTHER);
    assert_leads(V4, "192.0.2.2", FAR);
}

#[test]
fn a_distant_address_leads_to_its_gateway() {
    enter_network();
    ip("route add 203.0.113.0/25 via 192.0.2.2
        route add 203.0.113.128/25 via inet6 2001:db8::2
        route add 2001:db8:9::/64 via fe80::2 dev near");
    assert_leads(V4, "203.0.113.1", FAR);
    assert_leads(V4, "203.0.113.129", FAR);
    assert_leads(V6, "2001:db8:9::1", FAR);
}

#[test]
fn rules_for_the_source_address_apply() {
    enter_network();
    ip("neighbour add 192.0.2.9 lladdr 2:0:0:0:0:4 dev near
        route add default via 192.0.2.2
        route add default via 192.0.2.9 table 5
        rule add from 192.0.2.1 table 5");
    assert_leads(V4, "203.0.113.1", OTHER);
}

#[test]
fn a_better_route_through_another_interface_is_ignored() {
    enter_network();
    ip("route add 203.0.113.0/24 via 198.51.100.2
        route add default via 192.0.2.2
        route add 2001:db8:9::/64 via 2001:db8:7::2
        route add default via 2001:db8::2");
    assert_leads(V4, "203.0.113.1", FAR);
    assert_leads(V6, "2001:db8:9::1", FAR);
}

#[test]
fn a_vlan_interface_gives_its_id() {
    enter_network();
    let (mac, vlan) = (FAR_ON_VLAN, Some(7));
    for (from, to) in [
        ("198.51.100.1", "198.51.100.2"),
        ("2001:db8:7::1", "2001:db8:7::2"),
    ] {
        assert_eq!(lookup(from, VLAN_INDEX, to), Ok(NextHop { mac, vlan }));
    }
    let group = lookup("198.51.100.1", VLAN_INDEX, "239.1.2.3").unwrap();
    assert_eq!((group.mac, group.vlan), ([1, 0, 0x5e, 1, 2, 3], vlan));
}

#[test]
fn an_own_address_gives_its_interface_and_never_loopback() {
    enter_network();
    ip("link add other address 2:0:0:0:0:4 type dummy
        address add 2001:db8::4/128 dev other nodad
        link set other up");
    assert_leads(V4, V4, NEAR);
    assert_leads(V6, V6, NEAR);
    assert_leads("fe80::1", "fe80::1", NEAR);
    assert_leads(V6, "2001:db8::4", OTHER);
}

#[test]
fn a_silent_neighbour_or_gateway_is_named() {
    enter_network();
    ip("route add 2001:db8:9::/64 via 2001:db8::9");
    for (from, to, silent) in [
        (V4, "192.0.2.9", "192.0.2.9"),
        (V6, "2001:db8:9::1", "2001:db8::9"),
    ] {
        let message = lookup(from, NEAR_INDEX, to).unwrap_err().to_string();
        let start = format!("{silent}, the next hop to {to}, did not answer");
        assert!(message.starts_with(&start), "{message}");
    }
}

#[test]
fn a_missing_route_is_told_from_a_silent_neighbour() {
    enter_network();
    ip("route add unreachable 2001:db8:8::/64");
    for (from, to) in [
        (V4, "203.0.113.1"),
        (V6, "2001:db8:9::1"),
        (V6, "2001:db8:8::1"),
    ] {
        let message = lookup(from, NEAR_INDEX, to).unwrap_err().to_string();
        let start = format!("no route leads from {from} to {to} through near");
        assert!(message.starts_with(&start), "{message}");
    }
}

#[test]
fn an_interface_that_is_absent_or_not_ethernet_is_refused() {
    const LOOPBACK: u32 = 1;
    enter_network();
    for index in [0, LOOPBACK, 99] {
        let from = V4.parse().unwrap();
        let refusal = Error::NoInterface { from, index };
        assert_eq!(lookup(V4, index, "192.0.2.2"), Err(refusal));
    }
}
