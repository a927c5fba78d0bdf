//! Addresses, negotiation and transitions.

use std::time::Duration;

use rdma::mtu::*;
use rdma::state::{Init, Rts};
use rdma::transport::Rc;
use rdma::*;

use crate::common::*;

fn carry(
    a: &mut Host,
    b: &mut Host,
    sender: &mut AnyQueuePair<Rc>,
    receiver: &mut AnyQueuePair<Rc>,
) {
    receiver.post_recv(b.buffer(9000), 1).unwrap();
    let posted = sender.post_batch([SendRequest::new(a.filled(1, 9000)).token(2)]);
    assert_eq!(posted.unwrap(), 1);
    assert!(b.bytes(1) == pattern(1, 9000));
    a.success(2);
}

fn bound<M: Mtu>(host: &Host, local: &LocalAddress<M>) -> QueuePair<Rc, Init<M>> {
    host.builder(4).create().unwrap().init(local).unwrap()
}

tests!(
    fn ends_that_differ_in_mtu_use_the_smaller(mut a: Host, mut b: Host) {
        let active = a.local.mtu();
        for &mtu in PathMtu::ALL.iter().filter(|&&mtu| mtu <= active) {
            let (sender, receiver) = join(
                a.init::<Rc>(4),
                bound(&b, &b.local.clone().with_mtu(mtu).unwrap()),
            );
            assert_eq!(
                [
                    sender.mtu(),
                    receiver.mtu(),
                    sender.query().unwrap().path_mtu().unwrap()
                ],
                [mtu; 3]
            );
            carry(&mut a, &mut b, &mut sender.into(), &mut receiver.into());
        }
    }

    fn a_fixed_mtu_is_used_by_a_peer_that_negotiates(mut a: Host, mut b: Host) {
        let (fixed, free) = (
            bound(&a, &a.local.clone().require_mtu::<Mtu512>().unwrap()),
            b.init::<Rc>(4),
        );
        let to_fixed = free.decode_peer(&fixed.endpoint().to_bytes()).unwrap();
        let to_free: Endpoint<Rc, Mtu512> = fixed.decode_peer(&free.endpoint().to_bytes()).unwrap();
        let fixed: QueuePair<Rc, Rts<Mtu512>> = fixed
            .ready_to_receive(&to_free)
            .unwrap()
            .ready_to_send()
            .unwrap();
        let free = free.ready_to_receive(&to_fixed).unwrap();
        assert_eq!(free.mtu(), PathMtu::Mtu512);
        carry(&mut a, &mut b, &mut fixed.into(), &mut free.into());
    }

    fn a_fixed_mtu_that_the_peer_cannot_use_is_refused_at_both_ends(a: Host, b: Host) {
        let fixed = bound(&a, &a.local.clone().require_mtu::<Mtu512>().unwrap());
        let small = bound(&b, &b.local.clone().with_mtu(PathMtu::Mtu256).unwrap());
        assert_says(
            fixed.decode_peer(&small.endpoint().to_bytes()).unwrap_err(),
            &["512 here", "256 at the peer"],
        );
        let peer = small.decode_peer(&fixed.endpoint().to_bytes()).unwrap();
        let refused = small.ready_to_receive(&peer).unwrap_err();
        assert_says(&refused, &["256 here", "512 at the peer"]);
        assert_eq!(refused.into_inner().query().unwrap().stage(), Stage::Init);
    }

    fn endpoints_from_parts_connect_across_the_psn_wrap(mut a: Host, mut b: Host) {
        let (mut sender, receiver) = (a.init::<Rc>(4), b.init::<Rc>(4));
        assert_says(sender.set_psn(1 << 24).unwrap_err(), &["PSN"]);
        sender.set_psn(0xff_fffd).unwrap();
        let parts = |end: Endpoint<Rc>| {
            Endpoint::<Rc>::from_parts(end.address(), end.number(), end.psn(), PathMtu::Mtu256)
                .unwrap()
        };
        let (to_sender, to_receiver) = (parts(sender.endpoint()), parts(receiver.endpoint()));
        assert_eq!(to_sender.psn(), 0xff_fffd);
        let sender = sender
            .ready_to_receive(&to_receiver)
            .unwrap()
            .ready_to_send()
            .unwrap();
        carry(
            &mut a,
            &mut b,
            &mut sender.into(),
            &mut receiver.ready_to_receive(&to_sender).unwrap().into(),
        );
    }

    fn timers_and_priorities_reach_the_kernel(a: Host, b: Host) {
        let local = a
            .local
            .clone()
            .with_service_level(3)
            .unwrap()
            .with_traffic_class(96);
        let peer = b.init::<Rc>(1);
        let qp = bound(&a, &local)
            .ready_to_receive(&peer.endpoint())
            .unwrap();
        let qp = qp
            .ready_to_send_with(Retries::builder().retries(8).build())
            .unwrap_err()
            .into_inner();
        let retries = Retries::builder()
            .ack_timeout(Duration::from_secs(1))
            .retries(3)
            .rnr_retries(Some(2))
            .rnr_delay(Duration::from_micros(600));
        let state = qp
            .ready_to_send_with(retries.build())
            .unwrap()
            .query()
            .unwrap();
        // Soft-RoCE has no service levels.
        let level = if crate::is(&a, "rxe") { 0 } else { 3 };
        assert_eq!(
            (state.stage(), state.peer_number(), state.service_level()),
            (Stage::Rts, peer.number(), level)
        );
        assert_eq!(
            (state.ack_timeout(), state.rnr_delay()),
            (
                Some(Duration::from_nanos(4096 << 18)),
                Duration::from_micros(640)
            )
        );
        assert_eq!((state.retries(), state.rnr_retries()), (3, Some(2)));
        // Within an InfiniBand subnet there is no header to carry a traffic class.
        if state.peer_address().gid().is_some() {
            assert_eq!(state.traffic_class(), 96);
        }
    }

    fn the_state_erased_queue_pair_checks_at_run_time_and_converts_back(mut a: Host, mut b: Host) {
        let [mut sender, mut receiver] =
            [&a, &b].map(|host| AnyQueuePair::from(host.builder::<Rc>(4).create().unwrap()));
        assert_says(sender.ready_to_send().unwrap_err(), &["RTS", "is in Reset"]);
        assert_says(sender.enter_error().unwrap_err(), &["is in Reset"]);
        assert!(
            sender
                .post_recv(a.buffer(1), 0)
                .unwrap_err()
                .into_buffer()
                .is_some()
        );
        sender.init(&a.local).unwrap();
        receiver.init(&b.local).unwrap();
        assert_eq!(sender.mtu().unwrap(), a.local.mtu());
        assert!(sender.max_message().unwrap() >= 9000);
        let refused = sender
            .post_batch([SendRequest::new(a.buffer(1))])
            .unwrap_err();
        assert!(refused.posted() == 0 && refused.into_buffer().is_some());
        let refused = sender.post(SendRequest::new(a.buffer(1))).unwrap_err();
        assert!(
            matches!(
                refused.kind(),
                PostErrorKind::WrongState {
                    actual: Stage::Init,
                    ..
                }
            ) && refused.into_buffer().is_some()
        );
        sender
            .ready_to_receive(&receiver.endpoint().unwrap())
            .unwrap();
        receiver
            .ready_to_receive(&sender.endpoint().unwrap())
            .unwrap();
        sender.ready_to_send().unwrap();
        carry(&mut a, &mut b, &mut sender, &mut receiver);
        let sender = sender.into_typed::<Init>().unwrap_err().into_inner();
        let sender = sender
            .into_typed::<Rts<Mtu1024>>()
            .unwrap_err()
            .into_inner();
        sender.into_typed::<Rts>().unwrap();
    }

    fn a_port_lists_its_tables_and_refuses_what_they_lack(a: Host, b: Host) {
        let port = a.local.port();
        let (attributes, chosen) = (port.attributes().unwrap(), a.local.gid_entry());
        assert_eq!(
            (attributes.state(), attributes.active_mtu()),
            (PortState::Active, a.local.mtu())
        );
        assert!(port.gids().unwrap().contains(&chosen));
        assert_eq!(port.p_keys().unwrap()[0] & 0x7fff, 0x7fff);
        assert_eq!(port.address_at(chosen.index()).unwrap().gid_entry(), chosen);
        assert_eq!(port.address_of(chosen.gid()).unwrap().gid_entry(), chosen);
        assert_says(
            port.address_at(9999).unwrap_err(),
            &["slot 9999", "empty", &chosen.gid().to_ip().to_string()],
        );
        assert_says(a.device.port(0).unwrap_err(), &["no port 0"]);
        assert_says(
            a.local.clone().with_service_level(16).unwrap_err(),
            &["service level"],
        );
        assert_says(
            a.builder::<Rc>(1)
                .create()
                .unwrap()
                .init(&b.local)
                .unwrap_err(),
            &["another `Device::open`"],
        );
    }

    fn a_peer_on_another_kind_of_network_is_refused(a: Host, _b: Host) {
        let is_ethernet = a.local.port_address().lid() == 0;
        let address = if is_ethernet {
            PortAddress::new(7, None)
        } else {
            PortAddress::new(0, "10.0.0.1".parse().ok())
        };
        let peer = Endpoint::from_parts(address, 9, 0, PathMtu::Mtu256).unwrap();
        assert_says(
            a.init::<Rc>(1)
                .ready_to_receive::<Rc, Negotiated>(&peer)
                .unwrap_err(),
            &["one kind of network"],
        );
    }
);
