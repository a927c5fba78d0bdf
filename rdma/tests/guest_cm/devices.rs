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
