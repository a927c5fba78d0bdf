//! The handshake's bytes.

use rdma::net::MAX_DATA;
use rdma::net::frame::{Decoded, Frame, Greeting, Terms};

use crate::common::assert_says;

fn golden() -> [(Frame, &'static [u8]); 4] {
    let greeting = |terms, data: &[u8]| Greeting {
        endpoint: b"ep\x01".to_vec(),
        terms,
        data: data.to_vec(),
    };
    [
        (
            Frame::Request(greeting(Some(Terms(*b"twenty bytes of them")), b"hi")),
            b"TRDM\x02\x01\x00\x1c\x00\x03ep\x01\x14twenty bytes of themhi",
        ),
        (
            Frame::Accept(greeting(None, b"")),
            b"TRDM\x02\x02\x00\x06\x00\x03ep\x01\x00",
        ),
        (Frame::Ready, b"TRDM\x02\x03\x00\x00"),
        (Frame::Reject("full".into()), b"TRDM\x02\x04\x00\x04full"),
    ]
}

#[test]
fn each_frame_has_its_golden_bytes() {
    for (frame, bytes) in golden() {
        assert_eq!(frame.encode().unwrap(), bytes);
        assert_eq!(Frame::decode(bytes).unwrap(), Decoded::Frame(frame));
    }
}

#[test]
fn the_start_of_a_frame_never_asks_for_more_than_its_rest() {
    for (_, bytes) in golden() {
        for length in 0..bytes.len() {
            let Decoded::Needs(more) = Frame::decode(&bytes[..length]).unwrap() else {
                panic!("{length} bytes made a frame");
            };
            assert!((1..=bytes.len() - length).contains(&more));
        }
    }
}

#[test]
fn what_cannot_become_a_frame_is_refused_at_once() {
    let oversized = [b"TRDM\x02\x01\x04\x04\x00\x00\x00", &[0; MAX_DATA + 1][..]].concat();
    let cases: [(&[u8], &str); 9] = [
        (b"G", "not a typed-rdma program"),
        (b"TRDM\x01", "version 1"),
        (b"TRDM\x02\x09\x00\x00", "kind 9"),
        (b"TRDM\x02\x01\xff\xff", "claims 65535"),
        (b"TRDM\x02\x03\x00\x01", "at most 0 bytes"),
        (b"TRDM\x02\x01\x00\x02\x05e", "within its endpoint"),
        (b"TRDM\x02\x01\x00\x04\0\0\x14t", "within its terms"),
        (b"TRDM\x02\x01\x00\x04\0\0\x01t", "terms have 20 bytes"),
        (&oversized, "1025 bytes of private data"),
    ];
    for (bytes, words) in cases {
        assert_says(Frame::decode(bytes).unwrap_err(), &[words]);
    }
}

#[test]
fn a_damaged_greeting_is_refused_or_encodes_back_to_the_same_bytes() {
    let mut random = fastrand::Rng::with_seed(6);
    let mut accepted = 0;
    for _ in 0..10_000 {
        let mut bytes = golden()[0].1.to_vec();
        let place = random.usize(..bytes.len());
        bytes[place] = random.u8(..8);
        if let Ok(Decoded::Frame(frame)) = Frame::decode(&bytes) {
            assert!(bytes.starts_with(&frame.encode().unwrap()));
            accepted += 1;
        }
    }
    assert!(accepted > 0);
}
