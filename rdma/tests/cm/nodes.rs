//! rdma_cm between two nodes of a fabric.

use std::time::Duration;

use rdma::cm::{self, Listener, Options};
use rdma::mtu::PathMtu;
use rdma::sim::{Fabric, Node};
use rdma::{Device, Error};

use crate::rig::*;

struct Machine {
    node: Node,
    end: End,
    options: Options,
}

impl Machine {
    fn listen(&self) -> Listener {
        Listener::bind_with((self.node.address(), 7471), &self.options).unwrap()
    }

    fn dial(&self, listener: &Listener) -> cm::Outgoing {
        cm::connect_with(listener.local_addr(), &self.options).unwrap()
    }
}

fn machines(names: [&str; 2]) -> [Machine; 2] {
    let fabric = Fabric::new(3);
    names.map(|name| {
        let node = fabric.add(name).unwrap();
        let device = node.open().unwrap();
        let options = Options::builder().device(&device).timeout(PATIENCE).build();
        Machine {
            node,
            end: End::on(&device),
            options,
        }
    })
}

fn connect(
    client: &Machine,
    server: &Machine,
    listener: &mut Listener,
) -> [rdma::Result<Connected>; 2] {
    let (outgoing, qp) = (client.dial(listener), client.end.queue_pair());
    let at_client = std::thread::spawn(|| outgoing.establish(qp, b""));
    let incoming = listener.accept_timeout(PATIENCE).unwrap().unwrap();
    let at_server = incoming.establish(server.end.queue_pair(), b"");
    [at_client.join().unwrap(), at_server].map(|result| result.map_err(Error::from))
}

#[test]
fn every_variant_connects_and_carries_a_message() {
    let pairs = [
        "sim:mlx5",
        "sim:mlx4",
        "sim:hns",
        "sim:mlx5,link=ib",
        "sim:mlx4,link=ib",
    ]
    .map(|name| [name; 2]);
    let mixed = [
        ["sim:mlx4,roce=v1", "sim:mlx5"],
        ["sim:mlx5,link=ib", "sim:mlx5,link=ib,grh=required"],
    ];
    for names in pairs.into_iter().chain(mixed) {
        let [client, mut server] = machines(names);
        let [(mut qp, _), (mut server_qp, peer)] =
            connect(&client, &server, &mut server.listen()).map(Result::unwrap);
        assert_eq!(peer.addr().ip(), client.node.address());
        server_qp
            .post_recv(server.end.pd.buffer(8).unwrap(), 0)
            .unwrap();
        send(&mut qp, b"hello");
        server.end.assert_receives(b"hello");
    }
}

#[test]
fn on_roce_the_clients_link_decides_the_mtu() {
    let [narrow, wide] = machines(["sim:mlx5,mtu=1500", "sim:hns,mtu=9000"]);
    for end in connect(&narrow, &wide, &mut wide.listen()) {
        assert_eq!(end.unwrap().0.mtu(), PathMtu::Mtu1024);
    }
    for end in connect(&wide, &narrow, &mut narrow.listen()) {
        assert_says(end.unwrap_err(), &["path MTU is 1024", "route has 4096"]);
    }
}

#[test]
fn a_client_sends_from_the_source_that_it_chose() {
    let [mut client, server] = machines(["sim:mlx5"; 2]);
    let second = "127.99.0.1".parse().unwrap();
    client.node.add_address(second).unwrap();
    client.options = client.options.with_source(second);
    let [_, at_server] = connect(&client, &server, &mut server.listen());
    assert_eq!(at_server.unwrap().1.addr().ip(), second);
}

#[test]
fn a_listener_hears_clients_after_a_failover_and_connections_outlast_it() {
    let [client, server] = machines(["sim:mlx4"; 2]);
    let mut listener = server.listen();
    let [_at_client, (_qp, peer)] = connect(&client, &server, &mut listener).map(Result::unwrap);
    for is_address_late in [false, true] {
        server.node.fail_over();
        if is_address_late {
            server.node.remove_address(server.node.address()).unwrap();
            assert!(listener.accept_timeout(Duration::ZERO).unwrap().is_none());
            assert!(listener.deadline().is_some());
            server.node.add_address(server.node.address()).unwrap();
        }
        assert!(listener.accept_timeout(Duration::ZERO).unwrap().is_none());
        assert_eq!(listener.deadline(), None);
        assert!(
            connect(&client, &server, &mut listener)
                .iter()
                .all(Result::is_ok)
        );
    }
    assert!(!peer.wait_until_gone(Duration::ZERO).unwrap());
}

#[test]
fn a_listener_waits_out_a_lack_of_memory() {
    let [client, server] = machines(["sim:hns"; 2]);
    let mut listener = server.listen();
    server.node.fail_next_command(libc::ENOMEM);
    assert!(
        connect(&client, &server, &mut listener)
            .iter()
            .all(Result::is_ok)
    );
}

#[test]
fn an_unplugged_device_reaches_its_listener_and_both_peers() {
    let [client, server] = machines(["sim:mlx5"; 2]);
    let mut listener = server.listen();
    let [at_client, at_server] = connect(&client, &server, &mut listener).map(Result::unwrap);
    server.node.unplug();
    assert!(at_client.1.wait_until_gone(PATIENCE).unwrap());
    for error in [
        at_server.1.wait_until_gone(PATIENCE).unwrap_err(),
        listener.accept().unwrap_err(),
    ] {
        assert!(matches!(error, Error::DeviceGone { .. }), "{error}");
    }
}

#[test]
fn a_queue_pair_of_another_node_and_a_device_outside_a_fabric_are_refused() {
    let [client, server] = machines(["sim:mlx5"; 2]);
    let refused = client
        .dial(&server.listen())
        .establish(server.end.queue_pair(), b"");
    assert_says(refused.unwrap_err(), &["not on the node"]);
    let options = Options::default().with_device(&Device::open("sim:mlx5").unwrap());
    let error = Listener::bind_with("0.0.0.0:0", &options).unwrap_err();
    assert_says(error, &["sim:mlx5 has no connection manager", "Fabric"]);
}
