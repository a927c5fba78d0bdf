//! The bytes that end rdma_cm's private data.

use rdma::Error;
use rdma::cm::trailer::{Introduction, Terms, decode, encode};

fn with_terms(data: &[u8]) -> Introduction {
    Introduction {
        data: data.to_vec(),
        terms: Some(Terms(*b"twenty bytes of them")),
    }
}

#[test]
fn a_trailer_has_its_golden_bytes_and_is_read_as_zeros() {
    let bytes = encode(&with_terms(b"hi"), 56).unwrap();
    assert_eq!(
        bytes,
        [&b"hi"[..], &[0; 30], b"\xd7r\x9a\x01twenty bytes of them"].concat()
    );
    assert_eq!(decode(bytes), with_terms(&[&b"hi"[..], &[0; 54]].concat()));
}

#[test]
fn data_that_leaves_no_room_for_a_trailer_is_refused_with_the_limit() {
    for (room, expected) in [(56, 32), (196, 172)] {
        assert_eq!(
            encode(&with_terms(&vec![1; expected]), room).unwrap().len(),
            room
        );
        let error = encode(&with_terms(&vec![1; expected + 1]), room).unwrap_err();
        assert!(matches!(error, Error::DataTooLong { limit, .. } if limit == expected));
    }
}

#[test]
fn any_other_ending_is_the_users_own() {
    let good = encode(&with_terms(b""), 56).unwrap();
    let damaged = (32..36).map(|place| {
        let mut bytes = good.clone();
        bytes[place] ^= 2;
        bytes
    });
    for data in damaged.chain([vec![], good[..55].to_vec(), good[33..].to_vec()]) {
        assert_eq!(decode(data.clone()), Introduction { data, terms: None });
    }
}
