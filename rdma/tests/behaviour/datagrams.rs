//! UD.

use std::collections::HashSet;

use rdma::mtu::PathMtu;
use rdma::transport::Ud;
use rdma::*;

use crate::common::*;
use crate::needs;

fn ready(host: &Host) -> QueuePair<Ud, state::Rts> {
    host.datagrams(host.builder(8).create().unwrap())
}

tests!(
    fn a_datagram_arrives_without_its_prefix_and_can_be_answered(mut a: Host, mut b: Host) {
        needs::<Ud>(&a)?;
        let (mut client, mut server) = (ready(&a), ready(&b));
        let to_server = client.destination(&server.endpoint()).unwrap();
        let mut senders = HashSet::new();
        for size in [0, 1, 33, client.max_message()] {
            server.post_recv(b.buffer(size), 1).unwrap();
            client
                .post_recv(Buffers::from([a.buffer(2), a.buffer(9)]), 4)
                .unwrap();
            client
                .post(
                    SendRequest::new(a.filled(1, size))
                        .immediate(9)
                        .to(&to_server)
                        .token(3),
                )
                .unwrap();
            let request = b.success(1);
            assert!(
                matches!(request.outcome(), Ok(Outcome::Received { length, immediate: Some(9), .. }) if length == size)
            );
            let sender = request.datagram().unwrap().sender();
            assert_eq!(request.into_buffer().unwrap()[..], pattern(1, size));
            assert_eq!(sender.number(), client.number());
            senders.insert(sender);
            server
                .post(
                    SendRequest::new(b"thanks")
                        .to(&server.reply_to(sender).unwrap())
                        .token(2),
                )
                .unwrap();
            b.success(2);
            let reply = a.sorted(2).pop().unwrap().into_buffers();
            assert_eq!(
                reply
                    .into_iter()
                    .flat_map(|buffer| buffer.to_vec())
                    .collect::<Vec<_>>(),
                b"thanks"
            );
        }
        assert_eq!(senders.len(), 1);
    }

    fn the_packet_type_and_the_service_level_are_reported_apart(a: Host, mut b: Host) {
        needs::<Ud>(&a)?;
        let (mut client, mut server) = (ready(&a), ready(&b));
        server.post_recv(b.buffer(8), 1).unwrap();
        client
            .post(SendRequest::new(b"hi").to(&client.destination(&server.endpoint()).unwrap()))
            .unwrap();
        let info = b.success(1).datagram().unwrap();
        let source = a.local.gid_entry();
        let expected = match source.gid_type() {
            _ if crate::is(&a, "efa") => PacketType::Efa,
            GidType::InfiniBand => PacketType::InfiniBand,
            GidType::RoceV1 => PacketType::RoceV1,
            _ if crate::is(&a, "mlx4") => PacketType::RoceV1,
            _ if source.gid().to_ip().is_ipv4() => PacketType::RoceV2Ipv4,
            _ => PacketType::RoceV2Ipv6,
        };
        assert_eq!((info.packet_type(), info.service_level()), (expected, 0));
        assert_eq!(
            info.sender().address().to_string(),
            a.local.port_address().to_string()
        );
    }

    fn a_datagram_with_the_wrong_q_key_is_dropped(mut a: Host, mut b: Host) {
        needs::<Ud>(&a)?;
        let (mut client, mut server) = (
            ready(&a),
            b.datagrams(b.builder(8).q_key(7).create().unwrap()),
        );
        assert_eq!(server.query().unwrap().q_key(), 7);
        server.post_recv(b.buffer(8), 1).unwrap();
        let handle =
            a.pd.address_handle(&a.local, b.local.port_address())
                .unwrap();
        client
            .post(SendRequest::new(b"wrong").to(&handle.destination(server.number(), 8).unwrap()))
            .unwrap();
        client
            .post(SendRequest::new(b"right").to(&client.destination(&server.endpoint()).unwrap()))
            .unwrap();
        assert_eq!(b.bytes(1), b"right");
        a.success(0);
        a.success(0);
    }

    fn a_datagram_above_either_ends_mtu_is_refused(a: Host, mut b: Host) {
        needs::<Ud>(&a)?;
        b.local = b.local.with_mtu(PathMtu::Mtu256).unwrap();
        let (mut client, server) = (ready(&a), ready(&b));
        let own = client.mtu().bytes() as usize;
        for (peer, limit) in [(client.endpoint(), own), (server.endpoint(), 256)] {
            let to = client.destination(&peer).unwrap();
            let refused = client
                .post(SendRequest::new(a.buffer(limit + 1)).to(&to))
                .unwrap_err();
            assert!(
                matches!(refused.kind(), PostErrorKind::DatagramTooLong { mtu, .. } if mtu == limit)
            );
            assert_eq!(refused.into_buffer().unwrap().len(), limit + 1);
        }
    }

    fn a_destination_of_another_domain_is_refused(a: Host, b: Host) {
        needs::<Ud>(&a)?;
        let foreign = a
            .device
            .protection_domain()
            .unwrap()
            .address_handle(&a.local, b.local.port_address())
            .unwrap();
        let refused = ready(&a)
            .post(SendRequest::new(b"x").to(&foreign.destination(9, 9).unwrap()))
            .unwrap_err();
        assert_eq!(refused.kind(), PostErrorKind::ForeignDestination);
    }

    fn unsignalled_datagrams_are_recovered_by_a_flush(mut a: Host, b: Host) {
        needs::<Ud>(&a)?;
        let (mut client, server) = (ready(&a), ready(&b));
        let to = client.destination(&server.endpoint()).unwrap();
        (1..=2).for_each(|token| {
            client
                .post(
                    SendRequest::new(a.buffer(8))
                        .to(&to)
                        .signaled(false)
                        .token(token),
                )
                .unwrap()
        });
        client.flush();
        (1..=2).for_each(|token| assert_eq!(a.bytes(token).len(), 8));
        a.assert_quiet();
    }

    fn a_datagram_too_long_for_its_receive_fails_it_with_length_zero(a: Host, mut b: Host) {
        needs::<Ud>(&a)?;
        let (mut client, mut server) = (ready(&a), ready(&b));
        server.post_recv(b.filled(1, 100), 1).unwrap();
        let to = client.destination(&server.endpoint()).unwrap();
        client
            .post(SendRequest::new(a.buffer(101)).to(&to))
            .unwrap();
        client.post(SendRequest::new(b"fits").to(&to)).unwrap();
        let first = b.next();
        // Soft-RoCE in Linux 6.12 drops it instead, and keeps the receive for the next.
        let expected: &[u8] = if first.outcome().is_ok() && crate::is(&b, "rxe") {
            b"fits"
        } else {
            b""
        };
        assert_eq!(first.outcome().is_err(), expected.is_empty());
        assert_eq!(&first.into_buffer().unwrap()[..], expected);
    }
);
