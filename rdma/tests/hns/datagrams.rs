//! UD: the packet type beside the service level, and the WQE's several forms.

use rdma::state::Rts;
use rdma::transport::Ud;
use rdma::{DatagramInfo, Destination, PacketType, QueuePair, RecvCaps, SendCaps, SendRequest};

use crate::{Host, RING, Result, contents, pattern, send_caps};

const IPV4: &str = "address=192.0.2.7";
const IPV6: &str = "address=2001:db8::7";

/// A queue pair, and the way to itself.
fn looped(host: &Host, caps: SendCaps) -> Result<(QueuePair<Ud, Rts>, Destination)> {
    let builder = host.pd.queue_pair::<Ud>().send(&host.sends, caps);
    let qp = builder
        .recv(&host.receives, RecvCaps::default())
        .create()?
        .init(&host.local)?;
    let qp = qp.ready_to_receive()?.ready_to_send()?;
    let destination = qp.destination(&qp.endpoint())?;
    Ok((qp, destination))
}

/// What the receiver learns of a datagram that was sent at a service level.
fn arrival(options: &str, service_level: u8) -> Result<DatagramInfo> {
    let mut host = Host::new(options)?;
    host.local = host.local.with_service_level(service_level)?;
    let (mut qp, destination) = looped(&host, SendCaps::default())?;
    qp.post_recv(host.pd.buffer(16)?, 0)?;
    qp.post(SendRequest::new(b"who is it?").to(&destination))?;
    let completion = host.received()?;
    assert_eq!(contents(&completion)?, b"who is it?");
    let info = completion.datagram().ok_or("it has no sender")?;
    assert_eq!(info.sender().number(), qp.number());
    assert_eq!(info.sender().address(), host.local.port_address());
    Ok(info)
}

#[test]
fn the_packet_type_does_not_replace_the_service_level() -> Result {
    for (options, expected) in [
        (IPV4, PacketType::RoceV2Ipv4),
        (IPV6, PacketType::RoceV2Ipv6),
    ] {
        for level in 0..=7 {
            let info = arrival(options, level)?;
            assert_eq!(
                (info.packet_type(), info.service_level()),
                (expected, level)
            );
        }
    }
    Ok(())
}

#[test]
fn the_undefined_packet_type_is_unknown_and_the_sender_is_still_found() -> Result {
    for address in [IPV4, IPV6] {
        let info = arrival(&format!("{address},packet-type=undefined"), 5)?;
        assert_eq!(
            (info.packet_type(), info.service_level()),
            (PacketType::Unknown, 5)
        );
        assert_eq!(info.packet_type().to_ucx(), None);
    }
    Ok(())
}

/// The chip says 1 for IPv4 and 2 for IPv6, and UCX the reverse.
#[test]
fn the_ucx_encoding_is_not_the_chips() -> Result {
    let v1 = format!("{IPV6},packet-type=v1");
    for (options, expected) in [(v1.as_str(), 0), (IPV6, 1), (IPV4, 2)] {
        assert_eq!(
            arrival(options, 6)?.packet_type().to_ucx(),
            Some(expected),
            "{options}"
        );
    }
    Ok(())
}

#[test]
fn a_port_that_goes_by_dscp_replaces_the_service_level() -> Result {
    assert_eq!(arrival("dscp-priority=6", 1)?.service_level(), 6);
    Ok(())
}

#[test]
fn a_datagram_is_addressed_on_a_kernel_that_gives_no_mac() -> Result {
    assert_eq!(arrival("linux=6.1", 3)?.service_level(), 3);
    Ok(())
}

/// Up to 8 bytes lie in spare fields of the WQE, and more in the extension ring.
#[test]
fn inline_datagrams_of_every_length_arrive_intact() -> Result {
    for (options, most) in [("", 64), ("linux=6.1,extended-inline=off", 32)] {
        let mut host = Host::new(options)?;
        let (mut qp, destination) = looped(&host, send_caps(1, most))?;
        for round in 0..8 * RING {
            let message = pattern(round, round % (most + 1));
            qp.post_recv(host.pd.buffer(most)?, 0)?;
            qp.post(SendRequest::new(&message[..]).to(&destination))?;
            assert_eq!(host.delivered()?, message, "{options}: round {round}");
        }
    }
    Ok(())
}

#[test]
fn a_datagrams_segments_wrap_round_the_extension_ring() -> Result {
    let mut host = Host::new("")?;
    let (mut qp, destination) = looped(&host, send_caps(3, 0))?;
    for round in 0..3 * RING {
        let message = pattern(round, 90);
        qp.post_recv(host.pd.buffer(90)?, 0)?;
        qp.post(SendRequest::new(host.split(&message, 3)?).to(&destination))?;
        assert_eq!(host.delivered()?, message, "round {round}");
    }
    Ok(())
}

/// The chip sends what the WQE holds, so the driver must put the queue pair's own key there.
#[test]
fn a_q_key_with_its_top_bit_set_means_the_queue_pairs_own() -> Result {
    let mut host = Host::new("")?;
    let (mut qp, _) = looped(&host, SendCaps::default())?;
    let handle = host
        .pd
        .address_handle(&host.local, host.local.port_address())?;
    let destination = handle.destination(qp.number(), 1 << 31)?;
    qp.post_recv(host.pd.buffer(8)?, 0)?;
    qp.post(SendRequest::new(b"mine").to(&destination))?;
    assert_eq!(host.delivered()?, b"mine");
    Ok(())
}

/// Every software MAC starts like a priority and its mode, and the second here also ends like them.
#[test]
fn openeulers_order_of_fields_is_told_from_upstreams() -> Result {
    for linux in ["6.12", "openeuler"] {
        for address in ["192.0.2.7", "192.0.2.1"] {
            let options = format!("linux={linux},address={address}");
            assert_eq!(arrival(&options, 3)?.service_level(), 3);
            let by_dscp = format!("{options},dscp-priority=6");
            assert_eq!(arrival(&by_dscp, 3)?.service_level(), 6);
        }
    }
    Ok(())
}

#[test]
fn a_queue_pair_keeps_its_first_service_level_until_it_is_reset() -> Result {
    let mut host = Host::new("")?;
    let (mut qp, _) = looped(&host, SendCaps::default())?;
    for levels in [[2, 5, 0, 2], [5, 2, 5, 7]] {
        for level in levels {
            let local = host.local.clone().with_service_level(level)?;
            let handle = host.pd.address_handle(&local, local.port_address())?;
            let to = handle.destination(qp.number(), qp.endpoint().q_key())?;
            qp.post_recv(host.pd.buffer(8)?, 0)?;
            qp.post(SendRequest::new(b"level").to(&to))?;
            host.sent()?.outcome()?;
            let info = host.received()?.datagram().ok_or("it has no sender")?;
            assert_eq!(info.service_level(), levels[0]);
        }
        let init = qp.reset()?.init(&host.local)?;
        qp = init.ready_to_receive()?.ready_to_send()?;
    }
    Ok(())
}

#[test]
fn a_datagram_that_is_too_long_fails_its_receive_and_nothing_else() -> Result {
    let mut host = Host::new("")?;
    let (mut qp, destination) = looped(&host, SendCaps::default())?;
    for token in 0..2 {
        qp.post_recv(host.pd.buffer(4)?, token)?;
    }
    qp.post(SendRequest::new(b"too long").to(&destination))?;
    host.sent()?.outcome()?;
    let failure = host.received()?.outcome().unwrap_err();
    assert_eq!(failure.cause(), rdma::Cause::LocalLength);
    qp.post(SendRequest::new(b"fits").to(&destination))?;
    assert_eq!(host.delivered()?, b"fits");
    assert_eq!(qp.failure(), None);
    Ok(())
}
