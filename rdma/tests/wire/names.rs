//! Names, options and addresses.

use std::net::{IpAddr, UdpSocket};

use rdma::mtu::PathMtu;
use rdma::transport::Rc;
use rdma::{Device, Endpoint, Error, PortAddress};

use crate::common::{Host, assert_says};
use crate::host;

fn address(host: &Host) -> IpAddr {
    host.local.gid_entry().gid().to_ip()
}

#[test]
fn a_name_means_one_device_in_any_case_spacing_and_order() {
    let open = |name| Host::new(Device::open(name).unwrap());
    let first = open("sim:mlx5,mtu=1501,cqe-version=0");
    assert_eq!(
        address(&open(" SIM : MLX5 , Cqe_Version = 0, MTU=1501, ")),
        address(&first)
    );
    assert_ne!(
        address(&open("sim:mlx5,mtu=1502,cqe-version=0")),
        address(&first)
    );
    assert!(address(&first).is_loopback());
}

#[test]
fn wrong_names_say_what_would_work() {
    for (name, words) in [
        ("sim", "sim:mlx5, sim:mlx4, sim:hns"),
        ("sim:mlx6", "sim:mlx5, sim:mlx4, sim:hns"),
        (
            "sim:hns,speed=100",
            "link, mtu, address, roce, grh, prefix, memlock, chip",
        ),
        ("sim:mlx5,link=wifi", "ethernet"),
        ("sim:mlx5,mtu=351", "at least 352"),
        ("sim:mlx5,mtu=-1", "at least 352"),
        ("sim:mlx5,memlock=lots", "8M or 1GiB, or unlimited"),
        ("sim:mlx5,address=0.0.0.0", "one host's"),
        ("sim:mlx5,address=localhost", "IPv4 or IPv6 address"),
        ("sim:mlx5,link=ib,address=127.1.0.0", "the LID"),
    ] {
        assert_says(Device::open(name).unwrap_err(), &[words]);
    }
}

#[test]
fn the_link_mtu_gives_the_path_mtu_as_in_the_kernel() {
    use PathMtu::{Mtu256, Mtu1024, Mtu2048, Mtu4096};
    for (option, mtu) in [
        ("", Mtu4096),
        ("mtu=352", Mtu256),
        ("mtu=1500", Mtu1024),
        ("mtu=4191", Mtu2048),
        ("mtu=4192", Mtu4096),
        ("link=ib,mtu=2048", Mtu2048),
    ] {
        assert_eq!(
            host(&format!("sim:mlx4,{option}")).local.mtu(),
            mtu,
            "{option}"
        );
    }
}

#[test]
fn an_address_is_held_only_while_its_device_is_open() {
    let first = host("sim:mlx5");
    let (taken, name) = (
        address(&first),
        format!("sim:hns,address={}", address(&first)),
    );
    assert_says(Device::open(&name).unwrap_err(), &["port 4791 is taken"]);
    drop(first);
    assert_eq!(address(&host(&name)), taken);
    UdpSocket::bind((taken, 4791)).unwrap();
}

#[test]
fn a_loopback_device_refuses_to_connect_to_any_other_address() {
    // The move to RTR sends nothing, whatever comes of it.
    let elsewhere = PortAddress::new(0, Some("192.0.2.1".parse().unwrap()));
    let peer = Endpoint::<Rc>::from_parts(elsewhere, 5, 0, PathMtu::Mtu1024).unwrap();
    let refused = host("sim:mlx5")
        .init::<Rc>(1)
        .ready_to_receive(&peer)
        .unwrap_err();
    assert!(matches!(Error::from(refused), Error::Unreachable { .. }));
}

#[test]
fn numbers_and_keys_differ_from_one_device_to_the_next() {
    let drawn = [(); 4].map(|()| {
        let host = host("sim:mlx5");
        let key = host
            .buffer(8)
            .expose(rdma::rights::ReadOnly)
            .unwrap()
            .remote()
            .key();
        (host.init::<Rc>(1).number(), key)
    });
    assert!(
        drawn.iter().any(|(number, _)| *number != drawn[0].0),
        "{drawn:?}"
    );
    assert!(drawn.iter().any(|(_, key)| *key != drawn[0].1), "{drawn:?}");
}

#[test]
fn the_memlock_option_limits_registration_and_is_refunded() {
    let pd = Device::open("sim:mlx5,memlock=1048576")
        .unwrap()
        .protection_domain()
        .unwrap();
    let first = pd.buffer(600_000).unwrap();
    let refused = pd.buffer(600_000).unwrap_err();
    assert!(
        matches!(
            refused,
            Error::LockedMemory {
                limit: 1_048_576,
                ..
            }
        ),
        "{refused}"
    );
    drop(first);
    pd.buffer(600_000).unwrap();
}
