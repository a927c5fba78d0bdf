//! Machines with more than one device, and devices that go away.

use std::process::Command;
use std::thread;
use std::time::Duration;

use rdma::sim::Fabric;
use rdma::{Device, Error, cm};

use crate::rig::*;

fn shell(script: &str) {
    let status = Command::new("sh").args(["-ec", script]).status().unwrap();
    assert!(status.success(), "{script}");
}

/// An interface with an address, which lasts as long as this does.
struct Interface(&'static str);

impl Interface {
    fn new(name: &'static str, address: &str) -> Self {
        shell(&format!(
            "ip link add {name} up type veth peer name {name}-peer
             ip link set {name}-peer up
             ip address add {address}/28 dev {name}"
        ));
        Self(name)
    }
}

impl Drop for Interface {
    fn drop(&mut self) {
        shell(&format!("ip link delete {}", self.0));
    }
}

#[test]
fn a_software_device_is_refused_by_name_and_pointed_to_net() {
    let node = Fabric::new(1).add("sim:mlx5").unwrap();
    let (end, listener) = (End::on(&node.open().unwrap()), listen(IPV4));
    let outgoing = dial(&listener);
    let refused = outgoing.init(end.queue_pair()).unwrap_err();
    assert_says(&refused, &["sim:mlx5", "rdma::net"]);
    let refused = outgoing.establish(refused.into_inner(), &[]).unwrap_err();
    assert_says(refused, &["sim:mlx5", "rdma::net"]);
}

#[test]
fn a_route_by_an_ordinary_interface_is_told_apart() {
    let _interface = Interface::new("plain0", "198.51.100.17");
    let error = cm::connect("198.51.100.17:7471").unwrap_err();
    assert_says(error, &["does not leave by an RDMA device", "rdma::net"]);
}

#[test]
fn a_second_device_is_found_by_its_address_and_its_removal_reaches_every_waiter() {
    let _interface = Interface::new("second0", "198.51.100.1");
    shell("rdma link add second type rxe netdev second0");
    let (mut listener, mut silent) = (listen("198.51.100.1:0"), listen("198.51.100.1:0"));

    let (wrong, outgoing) = (End::new(), dial(&listener));
    assert_eq!(outgoing.device_name(), "second");
    let local = wrong.pd.device().port(1).unwrap().address().unwrap();
    let bound = wrong.queue_pair().init(&local).unwrap();
    let phrases = ["it is on rxe0", "198.51.100.1 is reached by second"];
    assert_says(outgoing.init(wrong.queue_pair()).unwrap_err(), &phrases);
    assert_says(outgoing.establish(bound, &[]).unwrap_err(), &phrases);

    let end = End::on(&Device::open("second").unwrap());
    let (client, server) = join(&mut listener, end.queue_pair(), end.queue_pair());
    assert_eq!(client.0.mtu().bytes(), 1024);
    let (outgoing, qp) = (dial(&silent), end.queue_pair());
    let connecting = thread::spawn(|| Error::from(outgoing.establish(qp, &[]).unwrap_err()));
    let unanswered = silent.accept_timeout(PATIENCE).unwrap().unwrap();

    // Soft-RoCE's removal waits until the device is closed.
    let removal = thread::spawn(|| shell("rdma link delete second"));
    let errors = [
        client.1.wait_until_gone(PATIENCE).unwrap_err(),
        client.1.wait_until_gone(Duration::ZERO).unwrap_err(),
        listener.accept_timeout(PATIENCE).unwrap_err(),
        listener.accept().unwrap_err(),
        connecting.join().unwrap(),
    ];
    for error in errors {
        assert!(matches!(error, Error::DeviceGone { .. }), "{error:?}");
    }
    // The kernel tells and closes the older identifier first, so the server may see its client go
    // before it learns of the device.
    let seen = server.1.wait_until_gone(PATIENCE);
    assert!(
        matches!(seen, Ok(true) | Err(Error::DeviceGone { .. })),
        "{seen:?}"
    );
    drop((client, server, end));
    removal.join().unwrap();
    let error = unanswered.reject("late").unwrap_err();
    assert!(matches!(error, Error::DeviceGone { .. }), "{error:?}");
}

#[test]
fn the_options_choose_between_two_devices() {
    let _interface = Interface::new("third0", "198.51.100.33");
    shell("ip address add 198.51.100.34/28 dev third0; rdma link add third type rxe netdev third0");
    let on_rxe0 = crate::options().with_device(&crate::device());
    let mut listener = cm::Listener::bind_with("0.0.0.0:0", &on_rxe0).unwrap();
    let server = ("198.51.100.33", listener.local_addr().port());
    let phrases = ["is reached by third", "the options name rxe0"];
    assert_says(cm::connect_with(server, &on_rxe0).unwrap_err(), &phrases);

    let source = "198.51.100.34".parse().unwrap();
    let outgoing = cm::connect_with(server, &crate::options().with_source(source)).unwrap();
    assert_eq!(outgoing.local_addr().ip(), source);
    let qp = End::on(&outgoing.device().unwrap()).queue_pair();
    let client = thread::spawn(|| outgoing.establish(qp, &[]).unwrap_err().to_string());
    while !client.is_finished() {
        assert!(listener.accept_timeout(BRIEF).unwrap().is_none());
    }
    assert_says(
        client.join().unwrap(),
        &["198.51.100.34", phrases[0], phrases[1]],
    );
}

#[test]
fn rping_accepts_an_async_client_in_spite_of_its_trailer() {
    let arguments = ["60", "rping", "-s", "-a", "192.0.2.1", "-p", "7175"];
    let mut rping = Command::new("timeout").args(arguments).spawn().unwrap();
    block_on(async {
        let stack = Stack::on(&crate::device());
        let (_connection, peer) = loop {
            let outgoing = rdma::tokio::cm::connect_timeout("192.0.2.1:7175", PATIENCE)
                .await
                .unwrap();
            match outgoing
                .establish(&stack.reactor, stack.queue_pair(), b"")
                .await
            {
                Err(refused) if matches!(refused.error(), Error::NoListener { .. }) => {
                    tokio::time::sleep(BRIEF).await;
                }
                established => break established.unwrap(),
            }
        };
        assert_eq!(peer.data(), [0; cm::MAX_ACCEPT_DATA]);
    });
    // It ends by itself when its client does, and `timeout` would give 124.
    assert_ne!(rping.wait().unwrap().code(), Some(124));
}
