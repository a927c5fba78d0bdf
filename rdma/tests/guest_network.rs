//! Addresses and links that change under a real kernel. Each test makes a Soft-RoCE device.

mod common;

use std::process::Command;

use common::*;
use rdma::mtu::{LinkMtu, Mtu2048, PathMtu};
use rdma::transport::{Rc, Ud};
use rdma::*;

fn run(script: &str) {
    assert!(
        Command::new("sh")
            .args(["-ec", script])
            .status()
            .unwrap()
            .success(),
        "{script}"
    );
}

/// Removes the link, and the device with it, once every file on the device is closed.
struct Link(&'static str);

impl Link {
    fn new(name: &'static str, mtu: u32, addresses: &[&str]) -> Self {
        run(&format!(
            "ip link add {name} mtu {mtu} type dummy; ip link set {name} up; rdma link add rxe_{name} type rxe netdev {name}"
        ));
        let link = Self(name);
        addresses.iter().for_each(|address| link.add(address));
        link
    }

    fn port(&self) -> Port {
        Device::open(&format!(" RXE_{} ", self.0))
            .unwrap()
            .port(1)
            .unwrap()
    }

    fn index_of(&self, address: &str) -> Option<u32> {
        self.port()
            .address_of(address.parse().unwrap())
            .ok()
            .map(|local| local.gid_entry().index())
    }

    fn add(&self, address: &str) {
        run(&format!(
            "ip address add {address} dev {} {}",
            self.0,
            if address.contains(':') { "nodad" } else { "" }
        ));
        eventually(|| self.index_of(address).is_some());
    }

    fn remove(&self, address: &str) {
        run(&format!("ip address del {address}/32 dev {}", self.0));
        eventually(|| self.index_of(address).is_none());
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        run(&format!(
            "rdma link delete rxe_{0}; ip link delete {0}",
            self.0
        ));
    }
}

fn carry(host: &mut Host) {
    let (mut sender, mut receiver) = connect::<Rc>(host, host, 2);
    receiver.post_recv(host.buffer(5000), 1).unwrap();
    sender.post(SendRequest::new(host.filled(1, 5000))).unwrap();
    assert_eq!(
        host.sorted(2).pop().unwrap().into_buffer().unwrap()[..],
        pattern(1, 5000)
    );
}

#[test]
fn a_gid_is_followed_when_its_index_moves() {
    let link = Link::new("moving", 1500, &["198.51.100.1"]);
    let mut host = Host::new(link.port().device().clone());
    carry(&mut host);
    link.remove("198.51.100.1");
    host.event(|event| matches!(event, Event::AddressChanged { port: 1, .. }));
    let (qp, peer) = (host.init::<Rc>(1), host.init::<Rc>(1));
    assert_says(
        qp.ready_to_receive(&peer.endpoint()).unwrap_err(),
        &["198.51.100.1 has left"],
    );
    link.add("198.51.100.2");
    link.add("198.51.100.1");
    assert_ne!(
        link.index_of("198.51.100.1"),
        Some(host.local.gid_entry().index())
    );
    carry(&mut host);
}

#[test]
fn an_ipv6_only_network_needs_no_settings() {
    let link = Link::new("six", 1500, &["2001:db8:6::1"]);
    let mut host = Host::new(link.port().device().clone());
    assert_eq!(host.local.port_address().to_string(), "2001:db8:6::1");
    carry(&mut host);
    let mut qp = host.datagrams(host.builder::<Ud>(2).create().unwrap());
    qp.post_recv(host.buffer(8), 1).unwrap();
    qp.post(SendRequest::new(b"six").to(&qp.destination(&qp.endpoint()).unwrap()))
        .unwrap();
    let info = host.sorted(2).pop().unwrap().datagram().unwrap();
    assert_eq!(
        (info.packet_type(), info.sender().address()),
        (PacketType::RoceV2Ipv6, host.local.port_address())
    );
}

#[test]
fn the_address_toward_a_peer_follows_the_routing_table() {
    let link = Link::new(
        "routed",
        1500,
        &["203.0.113.1", "203.0.113.129", "2001:db8:7::1"],
    );
    run(
        "ip route add 203.0.113.128/25 dev routed src 203.0.113.129; ip route add 2001:db8:7::/64 dev routed",
    );
    let toward = |peer: &str| {
        link.port()
            .toward(peer.parse().unwrap())
            .unwrap()
            .port_address()
            .to_string()
    };
    assert_eq!(toward("203.0.113.200"), "203.0.113.129");
    assert_eq!(toward("::ffff:203.0.113.200"), "203.0.113.129");
    assert_eq!(toward("2001:db8:7::2"), "2001:db8:7::1");
    assert_eq!(toward("127.0.0.1"), "203.0.113.1");
}

#[test]
fn a_links_mtu_converts_to_the_path_mtu_that_the_kernel_reports() {
    for (name, bytes, path) in [
        ("small", 1500, PathMtu::Mtu1024),
        ("jumbo", 9000, PathMtu::Mtu4096),
    ] {
        let link = Link::new(name, bytes, &["198.51.100.77"]);
        let local = link.port().address().unwrap();
        assert_eq!(local.gid_entry().link_mtu(), Some(LinkMtu::new(bytes)));
        assert_eq!(
            (local.mtu(), LinkMtu::new(bytes).path_mtu().unwrap()),
            (path, path)
        );
        if let Err(error) = local.require_mtu::<Mtu2048>() {
            assert_says(error, &["above the port's active MTU of 1024", "2144"]);
        }
    }
}

#[test]
fn a_port_that_goes_down_says_so() {
    let link = Link::new("flaky", 1500, &["198.51.100.99"]);
    let host = Host::new(link.port().device().clone());
    run("ip link set flaky down");
    host.event(|event| matches!(event, Event::PortDown { port: 1, .. }));
    assert_says(
        host.local.port().address().unwrap_err(),
        &["port 1 is down"],
    );
    run("ip link set flaky up");
    host.event(|event| matches!(event, Event::PortUp { port: 1, .. }));
}

#[test]
fn a_send_to_a_vanished_peer_fails_by_default_and_with_the_most_retries() {
    let mut host = Host::new(Device::open("rxe0").unwrap());
    let senders = [Retries::default(), Retries::builder().retries(7).build()].map(|retries| {
        // The peer stays in Init, so it answers nothing and no other test gets its number.
        let (sender, silent) = (host.init::<Rc>(1), host.init::<Rc>(1));
        let sender = sender.ready_to_receive(&silent.endpoint()).unwrap();
        let mut sender = sender.ready_to_send_with(retries).unwrap();
        sender.post(SendRequest::new(b"anyone?")).unwrap();
        (sender, silent)
    });
    for (sender, _) in &senders {
        assert_eq!(host.failure(0).cause(), Cause::RetriesExceeded);
        assert_eq!(sender.query().unwrap().retries(), 6);
    }
}

#[test]
fn by_default_a_sender_outwaits_a_receiver_that_is_slower_than_all_retries() {
    let mut host = Host::new(Device::open("rxe0").unwrap());
    // Linux 6.1 lets its ACK timer run on through RNR NAKs, unless a second packet is outstanding.
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let length = if release.starts_with("6.1.") { 5000 } else { 4 };
    let (mut sender, mut receiver) = connect::<Rc>(&host, &host, 1);
    let message = SendRequest::new(host.buffer(length));
    sender.post(message.token(1)).unwrap();
    let early = host.cq.wait(std::time::Duration::from_secs(5)).unwrap();
    assert!(early.is_none(), "{early:?}");
    receiver.post_recv(host.buffer(length), 2).unwrap();
    assert!(host.sorted(2).iter().all(|done| done.outcome().is_ok()));
}
