//! What peers exchange. The pinned texts must open, whole, in every later release.

mod common;

use common::assert_says;
use rdma::mtu::{Mtu1024, Mtu4096, PathMtu};
use rdma::rights::{ReadOnly, ReadWrite, ReadWriteAtomic};
use rdma::transport::{Rc, Uc, Ud};
use rdma::{Device, Endpoint, PortAddress, RemoteSlice};

const RC_VERSION_1: &str =
    "6570010003010400000011005a5a5a11111111000000000000000000000000ffff0a000007";
const UD_VERSION_1: &str =
    "6570010205010100fffffe0000000000000007000900000000000000000000000000000000";
const RC_VERSION_2: &str =
    "6570020003010400000011005a5a5a11111111000000000000000000000000ffff0a00000708";
const UD_VERSION_2: &str =
    "6570020205010100fffffe000000000000000700090000000000000000000000000000000008";
const SLICE_VERSION_1: &str = "727301030000abcd00007f00000010000000000000002000";

#[test]
fn endpoints_are_written_as_version_2_and_both_versions_are_read_field_by_field() {
    let port = PortAddress::new(0, "10.0.0.7".parse().ok());
    let rc = Endpoint::<Rc>::from_parts(port, 0x11, 0x5a_5a5a, PathMtu::Mtu1024)
        .unwrap()
        .with_read_depth(4);
    assert_eq!(
        (rc.to_string().as_str(), RC_VERSION_1.parse().ok()),
        (RC_VERSION_2, Some(rc))
    );
    assert_eq!(RC_VERSION_2.parse().ok(), Some(rc));
    let ud = Endpoint::<Ud>::from_parts(PortAddress::new(9, None), 0xff_fffe, 0, PathMtu::Mtu4096)
        .unwrap()
        .with_q_key(7);
    assert_eq!(
        (ud.to_string().as_str(), UD_VERSION_1.parse().ok()),
        (UD_VERSION_2, Some(ud))
    );
    assert_eq!(UD_VERSION_2.parse().ok(), Some(ud));
    let stored = b"ep\x01\x02\x05\x01\x01\0\xff\xff\xfe\0\0\0\0\0\0\0\x07\0\x09";
    let stored = [&stored[..], &[0; 16]].concat();
    assert_eq!(Endpoint::from_bytes(&stored).ok(), Some(ud));
    assert_eq!(
        format!(" {}\r\n", RC_VERSION_1.to_uppercase()).parse().ok(),
        Some(rc)
    );
}

#[test]
fn an_endpoints_flags_say_which_packets_it_takes() {
    for (options, flags) in [
        ("roce=v1", 1),
        ("roce=v2", 2),
        ("", 3),
        ("link=ib", 0),
        ("link=ib,grh=required", 4),
    ] {
        let node = rdma::sim::Fabric::new(0)
            .add(&format!("sim:mlx5,{options}"))
            .unwrap();
        let host = common::Host::new(node.open().unwrap());
        let endpoint = host.init::<Rc>(1).endpoint();
        assert_eq!(endpoint.to_bytes().last(), Some(&flags), "{options}");
        assert_eq!(endpoint.to_string().parse().ok(), Some(endpoint));
    }
}

#[test]
fn version_1_remote_slices_are_written_and_read_with_their_rights() {
    let slice = RemoteSlice::<ReadWrite>::from_parts(0x7f00_0000_1000, 0x2000, 0xabcd).unwrap();
    assert_eq!(
        (slice.to_string().as_str(), SLICE_VERSION_1.parse().ok()),
        (SLICE_VERSION_1, Some(slice))
    );
    assert_eq!(
        SLICE_VERSION_1
            .parse::<RemoteSlice<ReadOnly>>()
            .unwrap()
            .len(),
        0x2000
    );
    assert_says(
        SLICE_VERSION_1
            .parse::<RemoteSlice<ReadWriteAtomic>>()
            .unwrap_err(),
        &["did not grant ATOMIC"],
    );
    assert_says(slice.slice(1, usize::MAX).unwrap_err(), &["do not fit"]);
}

#[test]
fn a_bad_endpoint_is_refused_with_its_cause() {
    let refusal = |text: &str| text.parse::<Endpoint<Rc>>().unwrap_err();
    assert_says(refusal(""), &["0 bytes are too few"]);
    assert_says(refusal("hello!"), &["not hexadecimal"]);
    assert_says(refusal(SLICE_VERSION_1), &["something else"]);
    assert_says(refusal(&RC_VERSION_1[..20]), &["10 bytes instead of 37"]);
    assert_says(
        refusal(&RC_VERSION_1.replacen("657001", "657003", 1)),
        &["version 3", "upgrade"],
    );
    assert_says(refusal(&RC_VERSION_2[..74]), &["37 bytes instead of 38"]);
    assert_says(refusal(&RC_VERSION_2.replace("0708", "0718")), &["flags"]);
    assert_says(refusal(&RC_VERSION_1.replacen("0003", "0006", 1)), &["MTU"]);
    assert_says(
        RC_VERSION_1.parse::<Endpoint<Uc>>().unwrap_err(),
        &["is RC", "is UC"],
    );
    assert_says(
        RC_VERSION_1.parse::<Endpoint<Rc, Mtu4096>>().unwrap_err(),
        &["4096 here", "1024 at the peer"],
    );
    RC_VERSION_1.parse::<Endpoint<Rc, Mtu1024>>().unwrap();
}

#[test]
fn mtus_and_device_names_that_people_type_work_or_say_why_not() {
    assert_eq!(" 2048 ".parse::<PathMtu>().unwrap(), PathMtu::Mtu2048);
    assert_says(
        "1500".parse::<PathMtu>().unwrap_err(),
        &["link MTU of 1500 carries 1024"],
    );
    assert_says("big".parse::<PathMtu>().unwrap_err(), &["\"big\"", "4096"]);
    assert_eq!(Device::open(" SIM:Mlx5 ").unwrap().info().driver(), "mlx5");
    assert_says(
        Device::open("no such card").unwrap_err(),
        &["\"no such card\"", "sim:mlx5"],
    );
    match Device::toward([127, 0, 0, 1].into()) {
        Ok(device) => assert!(!device.info().is_software()),
        Err(error) => assert_says(error, &["no RDMA device reaches 127.0.0.1"]),
    }
    for name in ["sim:mlx5:1", "sim:mlx5,mtu=4K : 1", "sim:hns,memlock=1GiB"] {
        assert_eq!(rdma::Port::open(name).unwrap().number(), 1, "{name}");
    }
    let limited = Device::open("sim:mlx5,memlock=8M:1").unwrap();
    assert_eq!(limited.locked_memory_limit(), Some(8 << 20));
    assert_says(Device::open("sim:mlx5:2").unwrap_err(), &["no port 2"]);
    assert_says(Device::open("sim:mlx5:999").unwrap_err(), &["999"]);
    assert_says(Device::open("sim:mlx5,memlock=8Q").unwrap_err(), &["8M"]);
    assert_says(Device::open("sim:mlx6").unwrap_err(), &["mlx6", "mlx4"]);
}

#[cfg(feature = "serde")]
#[test]
fn serde_uses_the_text_form() {
    type Both = (Endpoint<Rc>, RemoteSlice<ReadWrite>);
    let json = format!(r#"["{RC_VERSION_1}","{SLICE_VERSION_1}"]"#);
    let stored = serde_json::from_str::<Both>(&json).unwrap();
    let written = serde_json::to_string(&stored).unwrap();
    assert_eq!(written, json.replace(RC_VERSION_1, RC_VERSION_2));
    assert_eq!(serde_json::from_str::<Both>(&written).unwrap(), stored);
    assert_says(
        serde_json::from_str::<Both>(r#"["00",""]"#).unwrap_err(),
        &["an endpoint"],
    );
}
