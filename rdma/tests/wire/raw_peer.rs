//! A peer that is a plain UDP socket, with its packets written out byte by byte.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};

use rdma::mtu::PathMtu;
use rdma::rights::{ReadWrite, ReadWriteAtomic};
use rdma::state::Rts;
use rdma::transport::Rc;
use rdma::{Cause, Endpoint, PortAddress, QueuePair, ReadRequest, RemoteSlice, WriteRequest};

use crate::common::{Host, PATIENCE, contents, pattern};
use crate::host;

const PORT: u16 = 4791;
const PEER_NUMBER: u32 = 0x0a_0b0c;
const PEER_PSN: u32 = 0x10_0000;
const OUR_PSN: u32 = 0x12_3456;
const WRITE_ONLY: u8 = 10;
const READ_REQUEST: u8 = 12;
const READ_RESPONSE_ONLY: u8 = 16;
const ACKNOWLEDGE: u8 = 17;

/// The ICRC of annex A17, over an IPv4 packet from and to the RoCE port.
fn icrc(from: Ipv4Addr, to: Ipv4Addr, identification: u16, packet: &[u8]) -> [u8; 4] {
    let udp_length = 8 + packet.len() as u16 + 4;
    let ip = [
        0x45ff,
        20 + udp_length,
        identification,
        0x4000,
        0xff11,
        0xffff,
    ]
    .map(u16::to_be_bytes);
    let udp = [PORT, PORT, udp_length, 0xffff].map(u16::to_be_bytes);
    let (from, to, mut packet) = (from.octets(), to.octets(), packet.to_vec());
    packet
        .iter_mut()
        .skip(4)
        .take(1)
        .for_each(|byte| *byte = 0xff);
    let covered = [
        &[0xff; 8],
        ip.as_flattened(),
        &from,
        &to,
        udp.as_flattened(),
        &packet,
    ];
    crc32fast::hash(&covered.concat()).to_le_bytes()
}

fn reth(address: u64, key: u32, length: u32) -> Vec<u8> {
    [
        &address.to_be_bytes()[..],
        &key.to_be_bytes(),
        &length.to_be_bytes(),
    ]
    .concat()
}

struct Peer {
    socket: UdpSocket,
    address: Ipv4Addr,
    device: Ipv4Addr,
}

impl Peer {
    fn of(host: &Host) -> Self {
        let IpAddr::V4(device) = host.local.gid_entry().gid().to_ip() else {
            unreachable!()
        };
        let bind = |_| {
            let address = Ipv4Addr::new(127, 77, fastrand::u8(..), fastrand::u8(1..255));
            Some(Self {
                socket: UdpSocket::bind((address, PORT)).ok()?,
                address,
                device,
            })
        };
        let peer = (0..100).find_map(bind).unwrap();
        peer.socket.set_read_timeout(Some(PATIENCE)).unwrap();
        peer
    }

    fn connect(&self, host: &Host) -> QueuePair<Rc, Rts> {
        let address = PortAddress::new(0, Some(self.address.into()));
        let peer = Endpoint::<Rc>::from_parts(address, PEER_NUMBER, PEER_PSN, PathMtu::Mtu256);
        let mut qp = host.init::<Rc>(8);
        qp.set_psn(OUR_PSN).unwrap();
        let patient = rdma::Retries::builder().ack_timeout(PATIENCE).build();
        qp.ready_to_receive(&peer.unwrap().with_read_depth(4))
            .unwrap()
            .ready_to_send_with(patient)
            .unwrap()
    }

    /// A packet that asks for an acknowledgement, without its ICRC.
    fn packet(opcode: u8, qp: u32, psn: u32, rest: &[&[u8]]) -> Vec<u8> {
        let bth = [
            [opcode, 0, 0xff, 0xff],
            qp.to_be_bytes(),
            (1 << 31 | psn).to_be_bytes(),
        ];
        [bth.concat(), rest.concat()].concat()
    }

    fn sealed(&self, identification: u16, packet: &[u8]) -> Vec<u8> {
        [
            packet,
            &icrc(self.address, self.device, identification, packet),
        ]
        .concat()
    }

    fn send_raw(&self, datagram: &[u8]) {
        self.socket.send_to(datagram, (self.device, PORT)).unwrap();
    }

    fn send(&self, packet: &[u8]) {
        self.send_raw(&self.sealed(0, packet));
    }

    /// The next packet, whose ICRC must be right.
    fn receive(&self) -> Vec<u8> {
        let mut datagram = [0; 5000];
        let length = self.socket.recv(&mut datagram).unwrap();
        let (packet, found) = datagram[..length].split_last_chunk().unwrap();
        assert_eq!(*found, icrc(self.device, self.address, 0, packet));
        packet.to_vec()
    }

    /// The syndrome of the next packet, which must acknowledge `psn`.
    fn verdict(&self, psn: u32) -> u8 {
        let packet = self.receive();
        assert_eq!(
            (packet[0], &packet[8..12]),
            (ACKNOWLEDGE, &psn.to_be_bytes()[..])
        );
        packet[12]
    }
}

#[test]
fn a_write_goes_out_as_the_specification_lays_it_out() {
    let mut host = host("sim:mlx5");
    let peer = Peer::of(&host);
    let mut qp = peer.connect(&host);
    let remote = RemoteSlice::<ReadWrite>::from_parts(0x1122_3344_5566_7788, 5, 0xa1a2_a3a4);
    qp.post(WriteRequest::new(b"hello", remote.unwrap()).immediate(0xb1b2_b3b4))
        .unwrap();
    let expected = [
        "0b70ffff 000a0b0c 80123456",
        "1122334455667788 a1a2a3a4 00000005",
        "b1b2b3b4 68656c6c6f 000000",
    ];
    assert_eq!(
        hex::encode(peer.receive()),
        expected.concat().replace(' ', "")
    );
    peer.send(&Peer::packet(
        ACKNOWLEDGE,
        qp.number(),
        OUR_PSN,
        &[&[0x1f, 0, 0, 1]],
    ));
    host.success(0);
}

#[test]
fn damaged_truncated_and_misdirected_packets_are_dropped() {
    let host = host("sim:mlx4");
    let (peer, stranger) = (Peer::of(&host), Peer::of(&host));
    let (qp, target) = (
        peer.connect(&host),
        host.buffer(8).expose(ReadWrite).unwrap(),
    );
    let header = reth(target.remote().address(), target.remote().key(), 8);
    let write = |data: &[u8; 8]| Peer::packet(WRITE_ONLY, qp.number(), PEER_PSN, &[&header, data]);

    let bad = write(b"refused!");
    stranger.send(&bad);
    for length in 0..bad.len() - 8 {
        peer.send(&bad[..length]);
    }
    for index in (0..bad.len() + 4).filter(|index| *index != 4) {
        let mut damaged = peer.sealed(0, &bad);
        damaged[index] ^= 0x10;
        peer.send_raw(&damaged);
    }
    peer.send_raw(&[]);
    peer.send(&[bad, vec![0; 8000]].concat());
    // A receiver cannot see the IP identification that this ICRC covers.
    peer.send_raw(&peer.sealed(0xbeef, &write(b"accepted")));
    assert_eq!(peer.verdict(PEER_PSN), 0x1f);
    assert_eq!(contents(&target), b"accepted");
}

#[test]
fn requests_that_lie_about_their_bounds_are_refused_and_change_nothing() {
    const INVALID: u8 = 0x61;
    const NO_ACCESS: u8 = 0x62;
    const WRITE_FIRST: u8 = 6;
    const WRITE_LAST: u8 = 8;
    const FETCH_ADD: u8 = 20;
    let host = host("sim:hns");
    let peer = Peer::of(&host);
    let target = host.filled(1, 512).expose(ReadWriteAtomic).unwrap();
    let (start, key) = (target.remote().address(), target.remote().key());
    for (opcode, header, payload, verdict) in [
        (WRITE_ONLY, reth(start + 505, key, 8), 8, NO_ACCESS),
        (WRITE_ONLY, reth(start - 1, key, 8), 8, NO_ACCESS),
        (WRITE_ONLY, reth(u64::MAX, key, 8), 8, NO_ACCESS),
        (WRITE_ONLY, reth(start, key ^ 1, 8), 8, NO_ACCESS),
        (WRITE_ONLY, reth(start, key, 4), 8, INVALID),
        (WRITE_ONLY, reth(start, key, 12), 8, INVALID),
        (WRITE_ONLY, reth(start, key, 260), 260, INVALID),
        (WRITE_FIRST, reth(start, key, 513), 256, NO_ACCESS),
        (WRITE_FIRST, reth(start, key, 512), 128, INVALID),
        (WRITE_LAST, vec![], 8, INVALID),
        (READ_REQUEST, reth(start, key, 513), 0, NO_ACCESS),
        (READ_REQUEST, reth(start, key, u32::MAX), 0, INVALID),
        (FETCH_ADD, reth(start + 4, key, 1), 12, INVALID),
        (FETCH_ADD, reth(start + 512, key, 1), 12, NO_ACCESS),
    ] {
        let qp = peer.connect(&host);
        peer.send(&Peer::packet(
            opcode,
            qp.number(),
            PEER_PSN,
            &[&header, &vec![7; payload]],
        ));
        assert_eq!(
            peer.verdict(PEER_PSN),
            verdict,
            "opcode {opcode} with {header:x?}"
        );
    }
    assert_eq!(contents(&target), pattern(1, 512));
}

#[test]
fn a_response_longer_than_its_read_fails_it_and_writes_nothing() {
    let mut host = host("sim:mlx5");
    let peer = Peer::of(&host);
    let mut qp = peer.connect(&host);
    let remote = RemoteSlice::<ReadWrite>::from_parts(0, 4, 1).unwrap();
    let memory = host.filled(1, 64).expose(ReadWrite).unwrap();
    let attached = qp.attach(&memory).unwrap();
    qp.post(ReadRequest::new(attached.all(), remote)).unwrap();
    assert_eq!(peer.receive()[0], READ_REQUEST);
    peer.send(&Peer::packet(
        READ_RESPONSE_ONLY,
        qp.number(),
        OUR_PSN,
        &[&[0x1f, 0, 0, 1], &[7; 64]],
    ));
    let completion = host.next();
    assert_eq!(
        completion.outcome().unwrap_err().cause(),
        Cause::PeerViolatedProtocol
    );
    assert_eq!(contents(&memory), pattern(1, 64));
}
