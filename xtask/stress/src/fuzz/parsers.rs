//! Whatever a parser accepts must mean the same when it is encoded and read again.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use rdma::cm::trailer::{self, Introduction};
use rdma::mtu::{Mtu1024, PathMtu};
use rdma::net::frame::{Decoded, Frame, Greeting, Terms};
use rdma::rights::{LocalOnly, ReadWriteAtomic};
use rdma::transport::{Rc, Uc, Ud};
use rdma::{Endpoint, Gid, PortAddress, RemoteSlice};
use rdma_sim::reencode_packet;

pub fn packet(bytes: &[u8]) {
    if let Ok(again) = reencode_packet(bytes) {
        assert_eq!(again.len(), bytes.len());
        assert_eq!(reencode_packet(&again), Ok(again));
    }
}

pub fn packets() -> Vec<Vec<u8>> {
    let packet = |opcode| {
        [
            &[opcode, 0, 0xff, 0xff, 0, 0, 0, 1, 0, 0, 0, 2][..],
            &[0; 28],
        ]
        .concat()
    };
    (0..0x15)
        .chain(0x20..0x2c)
        .chain([0x64, 0x65])
        .map(packet)
        .collect()
}

/// A frame of the TCP handshake, and rdma_cm's private data.
pub fn handshake(bytes: &[u8]) {
    frame(bytes);
    private_data(bytes);
}

fn private_data(bytes: &[u8]) {
    let mut read = trailer::decode(bytes.to_vec());
    assert_eq!(read.data.len(), bytes.len());
    if read.terms.is_some() {
        let hidden = read.data.split_off(bytes.len() - trailer::BYTES);
        assert_eq!(hidden, [0; trailer::BYTES]);
    }
    assert_eq!(trailer::encode(&read, bytes.len()).unwrap(), bytes);
}

fn frame(bytes: &[u8]) {
    match Frame::decode(bytes) {
        Ok(Decoded::Needs(more)) => assert!((1..2048).contains(&more)),
        // Bytes that are not UTF-8 can grow into a reason that is too long to send on.
        Ok(Decoded::Frame(Frame::Reject(_))) => {}
        Ok(Decoded::Frame(frame)) => assert!(bytes.starts_with(&frame.encode().unwrap())),
        Err(error) => assert!(!error.to_string().contains(char::is_control)),
    }
}

pub fn handshakes() -> Vec<Vec<u8>> {
    let greeting = Greeting {
        endpoint: endpoint().to_bytes(),
        terms: Some(Terms([9; 20])),
        data: b"data".to_vec(),
    };
    let frames = [
        Frame::Request(greeting.clone()),
        Frame::Accept(greeting),
        Frame::Ready,
        Frame::Reject("full".into()),
    ];
    let introduction = Introduction {
        data: b"data".to_vec(),
        terms: Some(Terms([9; 20])),
    };
    let private_data = [56, 196].map(|room| trailer::encode(&introduction, room));
    frames
        .iter()
        .map(Frame::encode)
        .chain(private_data)
        .map(Result::unwrap)
        .collect()
}

fn read_as<T: FromStr + Display + Debug + PartialEq>(
    bytes: &[u8],
    from_bytes: fn(&[u8]) -> rdma::Result<T>,
) {
    let from_text = String::from_utf8_lossy(bytes).parse().ok();
    for value in from_bytes(bytes).into_iter().chain(from_text) {
        assert_eq!(value.to_string().parse().ok(), Some(value));
    }
}

/// Endpoints and remote slices, as bytes and as text.
pub fn description(bytes: &[u8]) {
    read_as(bytes, Endpoint::<Rc>::from_bytes);
    read_as(bytes, Endpoint::<Uc, Mtu1024>::from_bytes);
    read_as(bytes, Endpoint::<Ud>::from_bytes);
    read_as(bytes, RemoteSlice::<ReadWriteAtomic>::from_bytes);
    if let Ok(slice) = RemoteSlice::<LocalOnly>::from_bytes(bytes) {
        assert!(slice.slice(slice.len(), 0).is_ok() && slice.slice(slice.len(), 1).is_err());
    }
}

fn endpoint() -> Endpoint<Rc> {
    let port = PortAddress::new(1, Some(Gid::from_bytes([7; 16])));
    Endpoint::from_parts(port, 2, 3, PathMtu::Mtu1024).unwrap()
}

pub fn descriptions() -> Vec<Vec<u8>> {
    let slice = RemoteSlice::<ReadWriteAtomic>::from_parts(1, 2, 3).unwrap();
    vec![
        endpoint().to_bytes(),
        endpoint().to_string().into(),
        slice.to_bytes(),
        slice.to_string().into(),
    ]
}
