//! Ends whose ports differ: in their subnets, their versions of RoCE, or their need for a GRH.

use std::thread;

use rdma::sim::Fabric;
use rdma::state::Rts;
use rdma::transport::{Rc, Ud};
use rdma::*;

use crate::common::{Host, assert_says, connect};

/// Each name may end with `+ADDRESS`es, which are added to its port.
fn hosts(names: [&str; 2]) -> [Host; 2] {
    let fabric = Fabric::new(1);
    names.map(|name| {
        let mut parts = name.split('+');
        let node = fabric.add(parts.next().unwrap()).unwrap();
        parts.for_each(|address| node.add_address(address.parse().unwrap()).unwrap());
        Host::new(node.open().unwrap())
    })
}

fn carry(a: &mut Host, b: &mut Host, qps: &mut (QueuePair<Rc, Rts>, QueuePair<Rc, Rts>)) {
    qps.1.post_recv(b.buffer(8), 1).unwrap();
    qps.0.post(SendRequest::new(b"there").token(2)).unwrap();
    a.success(2);
    assert_eq!(b.bytes(1), b"there");
}

/// They meet on loopback, which is no network of theirs.
fn meet(client: &Host, server: &Host) -> [Result<QueuePair<Rc, Rts>>; 2] {
    let mut listener = net::Listener::bind("127.0.0.1:0").unwrap();
    let outgoing = net::connect(listener.local_addr()).unwrap();
    let [ours, theirs] = [client, server].map(|host| host.builder::<Rc>(2).create().unwrap());
    let serving = thread::spawn(move || Ok(listener.accept()?.establish(theirs, b"")?.0));
    let ours = outgoing.establish(ours, b"").map(|(qp, _)| qp);
    [ours.map_err(Error::from), serving.join().unwrap()]
}

#[test]
fn ends_that_meet_on_another_network_find_the_subnet_that_they_share() {
    for (client, server, shared) in [
        ("10.1.0.1+10.2.0.1", "10.2.0.2", "10.2.0."),
        ("10.2.0.1", "10.1.0.2+10.2.0.2", "10.2.0."),
        ("10.1.0.1+10.2.0.1", "10.3.0.2+10.2.0.2", "10.2.0."),
        ("10.1.0.1+fd00::1", "10.2.0.2+fd00::2", "fd00::"),
        ("10.1.0.1+fe80::1", "fe80::2", "fe80::"),
    ] {
        let names = [client, server].map(|own| format!("sim:mlx5,prefix=24,address={own}"));
        let [mut a, mut b] = hosts([&names[0], &names[1]]);
        let mut qps = meet(&a, &b).map(Result::unwrap).into();
        carry(&mut a, &mut b, &mut qps);
        let ends = [&qps.0, &qps.1].map(|qp| qp.endpoint().address().to_string());
        assert_eq!(ends, [format!("{shared}1"), format!("{shared}2")]);
    }
}

#[test]
fn ends_that_share_no_subnet_are_both_told_every_address() {
    let [a, b] = hosts([
        "sim:mlx5,prefix=24,address=10.1.0.1+10.2.0.1+fe80::1",
        "sim:hns,prefix=24,address=10.3.0.2+fd00::2+fe80::2",
    ]);
    for end in meet(&a, &b) {
        let words = ["10.1.0.1, 10.2.0.1", "10.3.0.2, fd00::2", "route"];
        assert_says(end.unwrap_err(), &words);
    }
    let refused = a
        .init::<Rc>(1)
        .ready_to_receive(&b.init::<Rc>(1).endpoint());
    assert_says(refused.unwrap_err(), &["10.1.0.1 does not reach 10.3.0.2"]);
}

#[test]
fn a_peer_that_does_not_answer_address_resolution_is_named_with_the_local_address() {
    let [mut a, b] = hosts([
        "sim:mlx5,prefix=24,address=10.1.0.1",
        "sim:mlx5,address=10.3.0.2",
    ]);
    a.local = a.local.port().address_at(0).unwrap();
    let words = ["10.3.0.2 did not answer", "from 10.1.0.1"];
    let refused = a
        .init::<Rc>(1)
        .ready_to_receive(&b.init::<Rc>(1).endpoint());
    assert_says(refused.unwrap_err(), &words);
    let handle = a.pd.address_handle(&a.local, b.local.port_address());
    assert_says(handle.unwrap_err(), &words);
}

#[test]
fn the_address_toward_a_peer_is_of_its_subnet_version_and_scope() {
    let name = "sim:mlx5,prefix=24,address=fe80::1+10.1.0.1+10.2.0.1+fd00::1";
    let [host, _] = hosts([name, "sim:mlx5"]);
    assert_eq!(host.local.port_address().to_string(), "10.1.0.1");
    for (peer, own) in [
        ("10.2.0.9", "10.2.0.1"),
        ("::ffff:10.2.0.9", "10.2.0.1"),
        ("fe80::9", "fe80::1"),
        ("fd00::9", "fd00::1"),
        ("192.0.2.9", "10.1.0.1"),
        ("2001:db8::9", "fd00::1"),
    ] {
        let local = host.local.port().toward(peer.parse().unwrap()).unwrap();
        assert_eq!(local.port_address().to_string(), own);
        assert_eq!(local.gid_entry().gid_type(), GidType::RoceV2);
    }
}

const UNLIKE_PORTS: [[&str; 2]; 6] = [
    ["sim:mlx5,link=ib,grh=required", "sim:mlx5,link=ib"],
    ["sim:mlx5,link=ib", "sim:mlx4,link=ib,grh=required"],
    ["sim:mlx4,roce=v1", "sim:mlx5"],
    ["sim:hns", "sim:mlx4,roce=v1"],
    ["sim:mlx5", "sim:hns,roce=v2"],
    ["sim:mlx4", "sim:mlx5"],
];

#[test]
fn connections_agree_on_the_grh_and_on_the_version_of_roce() {
    for names in UNLIKE_PORTS {
        let [mut a, mut b] = hosts(names);
        for mut qps in [connect(&a, &b, 2), meet(&a, &b).map(Result::unwrap).into()] {
            carry(&mut a, &mut b, &mut qps);
        }
    }
}

#[test]
fn a_slot_that_one_end_names_decides_the_kind_of_packet_for_both() {
    for name in ["sim:mlx5,link=ib", "sim:mlx5"] {
        let [mut a, mut b] = hosts([name, name]);
        let last = a.local.port().gids().unwrap().pop().unwrap();
        assert_ne!(last.gid_type(), GidType::RoceV2);
        a.local = a.local.port().address_at(last.index()).unwrap();
        let mut qps = connect(&a, &b, 2);
        carry(&mut a, &mut b, &mut qps);
    }
}

fn datagrams(host: &Host) -> QueuePair<Ud, Rts> {
    host.datagrams(host.builder(2).create().unwrap())
}

#[test]
fn a_reply_mirrors_the_datagram_that_it_answers() {
    for names in UNLIKE_PORTS {
        let [mut a, mut b] = hosts(names);
        let (mut client, mut server) = (datagrams(&a), datagrams(&b));
        client.post_recv(a.buffer(8), 1).unwrap();
        server.post_recv(b.buffer(8), 1).unwrap();
        let there = client.destination(&server.endpoint()).unwrap();
        client.post(SendRequest::new(b"ask").to(&there)).unwrap();
        let asked = b.success(1).datagram().unwrap();
        let back = server.reply_to(asked.sender()).unwrap();
        server.post(SendRequest::new(b"tell").to(&back)).unwrap();
        let told = a.sorted(2).pop().unwrap().datagram().unwrap();
        assert_eq!(told.packet_type(), asked.packet_type(), "{names:?}");
        assert_eq!(told.sender().address(), b.local.port_address());
    }
}

#[test]
fn ends_with_no_kind_of_packet_in_common_are_refused_before_any_request() {
    let [a, b] = hosts(["sim:mlx4,roce=v1", "sim:mlx5,roce=v2"]);
    for end in meet(&a, &b) {
        assert_says(end.unwrap_err(), &["only RoCE v1", "only RoCE v2"]);
    }

    let [a, b] = hosts(["sim:mlx4", "sim:mlx5,roce=v2"]);
    let refused = datagrams(&a).destination(&datagrams(&b).endpoint());
    assert_says(refused.unwrap_err(), &["mlx4 sends datagrams only as v1"]);

    let [a, _] = hosts(["sim:mlx5,link=ib,grh=required", "sim:mlx5"]);
    let no_gid = a.pd.address_handle(&a.local, PortAddress::new(2, None));
    assert_says(no_gid.unwrap_err(), &["global route header", "gave no GID"]);
}
