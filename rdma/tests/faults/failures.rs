//! Links, ports, peers, commands and devices that fail.

use std::net::IpAddr;
use std::time::Duration;

use rdma::sim::Fabric;
use rdma::transport::Rc;
use rdma::{Cause, Error, Event, SendRequest};

use crate::rig::{AGES, Host, Rig, on_every_variant};

/// Shorter than all retries together.
const MOMENT: Duration = Duration::from_millis(5);

fn assert_new_connections_work(rig: &mut Rig) {
    let [mut sender, mut receiver] = rig.connect();
    receiver
        .post_recv(rig.server.pd.buffer(8).unwrap(), 8)
        .unwrap();
    sender.post(SendRequest::new(b"again").token(9)).unwrap();
    rig.fabric.run_until_idle();
    assert_eq!(
        (rig.server.results(), rig.client.results()),
        (vec![(8, None)], vec![(9, None)])
    );
}

/// An outage that ends in time is invisible; one that lasts fails the first request and flushes the rest.
fn assert_outage(rig: &mut Rig, begin: impl Fn(&Rig), end: impl Fn(&Rig)) {
    let [mut sender, mut receiver] = rig.connect();
    receiver
        .post_recv(rig.server.pd.buffer(8).unwrap(), 0)
        .unwrap();
    begin(rig);
    sender.post(SendRequest::new(b"one").token(1)).unwrap();
    rig.fabric.run_for(MOMENT);
    assert_eq!(
        (rig.client.results(), rig.server.results()),
        (vec![], vec![])
    );
    end(rig);
    rig.fabric.run_for(AGES);
    assert_eq!(
        (rig.client.results(), rig.server.results()),
        (vec![(1, None)], vec![(0, None)])
    );

    begin(rig);
    for token in [2, 3] {
        sender.post(SendRequest::new(b"more").token(token)).unwrap();
    }
    rig.fabric.run_for(AGES);
    assert_eq!(
        rig.client.settled_results(&rig.fabric),
        [(2, Some(Cause::RetriesExceeded)), (3, Some(Cause::Flushed))]
    );
    end(rig);
    assert_new_connections_work(rig);
}

#[test]
fn a_cut_link_is_survived_only_if_it_is_mended_in_time() {
    on_every_variant(|mut rig| {
        assert_outage(
            &mut rig,
            |rig| rig.fabric.cut(&rig.server.node, &rig.client.node),
            |rig| rig.fabric.mend(&rig.client.node, &rig.server.node),
        );
        assert_eq!(rig.client.events(), []);
    });
}

#[test]
fn a_port_that_is_down_passes_nothing_and_says_so() {
    on_every_variant(|mut rig| {
        assert_outage(
            &mut rig,
            |rig| rig.server.node.port_down(),
            |rig| rig.server.node.port_up(),
        );
        let events = rig.server.events();
        assert!(
            matches!(
                events[..],
                [Event::PortDown { port: 1, .. }, Event::PortUp { .. }, _, _]
            ),
            "{events:?}"
        );
        rig.server.node.port_down();
        let address = rig.server.device.port(1).unwrap().address();
        assert!(
            matches!(address, Err(Error::PortDown { .. })),
            "{address:?}"
        );
    });
}

#[test]
fn a_killed_peer_goes_silent_and_can_come_back() {
    on_every_variant(|mut rig| {
        let [mut sender, mut receiver] = rig.connect();
        receiver
            .post_recv(rig.server.pd.buffer(8).unwrap(), 1)
            .unwrap();
        rig.server.node.kill();
        sender.post(SendRequest::new(b"hello").token(2)).unwrap();
        rig.fabric.run_for(AGES);
        assert_eq!(rig.client.results(), [(2, Some(Cause::RetriesExceeded))]);
        assert_eq!(rig.server.results(), [(1, Some(Cause::Flushed))]);
        assert!(matches!(
            rig.server.events()[..],
            [Event::QueuePairFailed { .. }]
        ));
        assert_new_connections_work(&mut rig);
    });
}

#[test]
fn a_failed_command_changes_nothing_and_the_next_one_works() {
    on_every_variant(|mut rig| {
        let (node, pd) = (&rig.client.node, &rig.client.pd);
        node.fail_next_command(libc::ENOMEM);
        let refused = pd.register(vec![7_u8; 100]).unwrap_err();
        assert_eq!(pd.register(refused.into_inner()).unwrap()[..], [7; 100]);

        let (qp, peer) = (rig.client.queue_pair::<Rc>(), rig.server.queue_pair::<Rc>());
        let qp = qp.ready_to_receive(&peer.endpoint()).unwrap();
        node.fail_next_command(libc::EAGAIN);
        qp.ready_to_send()
            .unwrap_err()
            .into_inner()
            .ready_to_send()
            .unwrap();

        node.fail_next_command(libc::EPERM);
        node.fail_next_command(0);
        node.open().unwrap();

        node.fail_next_command(-libc::EMFILE);
        let message = node.open().unwrap_err().to_string();
        assert!(message.contains("open files"), "{message}");
        assert_new_connections_work(&mut rig);
    });
}

#[test]
fn an_unplugged_device_hands_back_its_buffers_and_touches_no_more_memory() {
    on_every_variant(|mut rig| {
        let [mut sender, mut receiver] = rig.connect();
        receiver
            .post_recv(rig.server.pd.buffer(8).unwrap(), 1)
            .unwrap();
        rig.server.node.unplug();
        rig.server
            .node
            .observe(|range, _, _| panic!("it touched {range:x?}"));
        sender.post(SendRequest::new(b"hello").token(2)).unwrap();
        rig.fabric.run_for(AGES);
        assert_eq!(rig.client.results(), [(2, Some(Cause::RetriesExceeded))]);

        let completion = rig.server.cq.wait(AGES).unwrap().unwrap();
        assert_eq!(completion.outcome().unwrap_err().cause(), Cause::DeviceGone);
        assert_eq!(completion.into_buffer().unwrap().capacity(), 8);
        assert_eq!(rig.server.events(), [Event::DeviceGone]);
        assert!(matches!(
            rig.server.pd.buffer(8),
            Err(Error::DeviceGone { .. })
        ));
        assert!(matches!(
            rig.server.node.open(),
            Err(Error::DeviceGone { .. })
        ));
    });
}

#[test]
fn a_connection_finds_an_address_whose_gid_index_has_moved() {
    let other: IpAddr = "2001:db8::5".parse().unwrap();
    for family in ["sim:mlx5", "sim:mlx4", "sim:hns"] {
        let mut rig = Rig::new(family, 0);
        let (client, server) = (rig.client.queue_pair::<Rc>(), rig.server.queue_pair::<Rc>());
        let (node, home) = (&rig.client.node, rig.client.node.address());
        node.remove_address(home).unwrap();
        node.add_address(other).unwrap();
        node.add_address(home).unwrap();
        let gids = rig.client.device.port(1).unwrap().gids().unwrap();
        let table: Vec<_> = gids
            .iter()
            .filter(|entry| entry.gid_type() == rdma::GidType::RoceV2)
            .map(|entry| (entry.index(), entry.gid().to_ip()))
            .collect();
        assert_eq!(table, [(0, other), (1, home)]);
        assert!(matches!(
            rig.client.events()[..],
            [Event::AddressChanged { .. }, _, _]
        ));

        let mut server = server.ready_to_receive(&client.endpoint()).unwrap();
        let mut client = client
            .ready_to_receive(&server.endpoint())
            .unwrap()
            .ready_to_send()
            .unwrap();
        server
            .post_recv(rig.server.pd.buffer(8).unwrap(), 0)
            .unwrap();
        client.post(SendRequest::new(b"moved")).unwrap();
        rig.fabric.run_until_idle();
        assert_eq!(rig.client.results(), [(0, None)]);
    }
}

#[test]
fn impossible_addresses_are_refused_with_the_reason() {
    let fabric = Fabric::new(0);
    let [roce, ib] = ["sim:mlx5", "sim:mlx5,link=ib"].map(|name| Host::new(&fabric, name).node);
    let ip = |text: &str| text.parse().unwrap();
    for (result, reason) in [
        (roce.add_address(ib.address()), "has it already"),
        (roce.add_address(ip("224.0.0.1")), "not one host's"),
        (roce.remove_address(ip("192.0.2.1")), "does not have"),
        (ib.add_address(ip("192.0.2.1")), "InfiniBand"),
        (
            (1..=255).try_for_each(|host| roce.add_address([192, 0, 2, host].into())),
            "full",
        ),
        (
            fabric.add("sim:hns,address=192.0.2.1").map(drop),
            "has it already",
        ),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
}
