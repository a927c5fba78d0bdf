use super::*;

/// A packet to queue pair 1 with sequence number 2.
fn packet(opcode: u8, flags: u8, rest: &[u8]) -> Vec<u8> {
    [&[opcode, flags, 0xff, 0xff, 0, 0, 0, 1, 0, 0, 0, 2], rest].concat()
}

#[test]
fn each_opcode_has_the_headers_that_the_specification_gives_it() {
    let connected = [0, 0, 0, 4, 0, 4, 16, 0, 0, 4, 16, 20];
    let reliable = [&connected[..], &[16, 4, 0, 4, 4, 4, 12, 28, 28]].concat();
    for opcode in 0..=u8::MAX {
        let expected = match opcode {
            0x00..0x20 => reliable.get(usize::from(opcode)).copied(),
            0x20..0x40 => connected.get(usize::from(opcode - 0x20)).copied(),
            0x64 => Some(8),
            0x65 => Some(12),
            _ => None,
        };
        let shortest =
            (0..64).find(|length| Packet::parse(&packet(opcode, 0, &vec![0; *length])).is_ok());
        assert_eq!(shortest, expected, "opcode {opcode:#x}");
    }
}

#[test]
fn malformed_packets_are_refused_for_their_own_reason() {
    const SEND_FIRST: u8 = 0;
    const SEND_ONLY: u8 = 4;
    const READ_RESPONSE_ONLY: u8 = 16;
    const ACK: u8 = 17;
    let mut other_partition = packet(SEND_ONLY, 0, &[]);
    other_partition[3] = 1;
    for (bytes, reason) in [
        (vec![], Malformed::Truncated),
        (packet(ACK, 0, &[0; 3]), Malformed::Truncated),
        (packet(0x17, 0, &[0; 4]), Malformed::Opcode),
        (packet(SEND_ONLY, 1, &[]), Malformed::Version),
        (other_partition, Malformed::Partition),
        (packet(ACK, 0, &[0x40, 0, 0, 0]), Malformed::Syndrome),
        (
            packet(READ_RESPONSE_ONLY, 0, &[0x60, 0, 0, 0]),
            Malformed::Syndrome,
        ),
        (packet(ACK, 0, &[0; 8]), Malformed::Length),
        (packet(SEND_ONLY, 0x10, &[]), Malformed::Length),
        (packet(SEND_ONLY, 0, &[0; 5]), Malformed::Length),
        (packet(SEND_ONLY, 0, &[0; 4100]), Malformed::Length),
        (packet(SEND_FIRST, 0x10, &[0; 256]), Malformed::Length),
    ] {
        assert_eq!(Packet::parse(&bytes), Err(reason), "{bytes:x?}");
    }
}

#[test]
fn whatever_parses_means_the_same_when_encoded_again() {
    let (mut random, mut parsed) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..50_000 {
        let mut bytes = vec![0; 4 * random.usize(1..14)];
        random.fill(&mut bytes);
        let opcode = [0, 0x20, 0x60][random.usize(..3)] | random.u8(..21);
        bytes[..4].copy_from_slice(&[opcode, random.u8(..) & 0xf0, 0xff, 0xff]);
        if let Ok(again) = reencode_packet(&bytes) {
            assert_eq!(Packet::parse(&again), Packet::parse(&bytes));
            parsed += 1;
        }
    }
    assert!(parsed > 1000, "only {parsed} packets were well-formed");
}

#[test]
fn distances_go_the_shorter_way_round() {
    assert_eq!(distance(1, MASK_24), 2);
    assert_eq!(distance(MASK_24, 1), -2);
    assert_eq!(distance((1 << 23) - 1, 0), (1 << 23) - 1);
    assert!(distance(1 << 23, 0) < 0);
}

#[test]
fn the_ipv4_header_in_a_ud_prefix_has_a_right_checksum() {
    let envelope = Envelope::new([192, 168, 0, 1].into(), [192, 168, 0, 199].into());
    let (prefix, start) = envelope.ip_header(0x73 - 32);
    let words = [
        0x4500, 0x73, 0, 0x4000, 0x4011, 0xb861, 0xc0a8, 1, 0xc0a8, 0xc7,
    ];
    assert_eq!(prefix[start..], words.map(u16::to_be_bytes).concat());
}
