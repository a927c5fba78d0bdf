//! The extension ring, inline receives and doorbells, each across the end of its ring.

use std::time::Duration;

use rdma::rights::ReadOnly;
use rdma::transport::Rc;
use rdma::{Cause, ReadRequest, RecvCaps, SendCaps, SendRequest};

use crate::{Host, RING, Result, contents, pattern, recv_caps, send_caps};

const INLINE_RECEIVES: [&str; 6] = [
    "inline-receive=off",
    "inline-receive=cqe",
    "inline-receive=wqe",
    "inline-receive=both",
    "chip=hip08,inline-receive=wqe",
    "linux=6.1,inline-receive=wqe",
];

/// Three entries a WQE do not divide the ring's 256, so some lists straddle its end.
#[test]
fn extended_segments_wrap_round_their_ring() -> Result {
    for options in ["chip=hip08", "chip=hip09"] {
        let mut host = Host::new(options)?;
        let (mut sender, mut receiver) = host.pair(send_caps(5, 0), RecvCaps::default())?;
        let source = host.pd.buffer_from(&pattern(0, 1000))?.expose(ReadOnly)?;
        for round in 0..2 * RING {
            let message = pattern(round, 100);
            receiver.post_recv(host.pd.buffer(100)?, 0)?;
            sender.post(SendRequest::new(host.split(&message, 5)?))?;
            assert_eq!(host.delivered()?, message, "{options}: SEND {round}");

            let part = source.remote().slice(round, 100)?;
            sender.post(ReadRequest::new(host.split(&[0; 100], 5)?, part))?;
            assert_eq!(
                contents(&host.sent()?)?,
                pattern(0, 1000)[round..][..100],
                "{options}: READ {round}"
            );
        }
    }
    Ok(())
}

/// Every WQE takes its whole share at once, after a first that shifts them all by one entry.
#[test]
fn a_full_queue_of_the_longest_inline_requests_overwrites_none() -> Result {
    let mut host = Host::new("")?;
    let (mut sender, mut receiver) = host.pair(send_caps(3, 128), RecvCaps::default())?;
    receiver.post_recv(host.pd.buffer(3)?, 0)?;
    sender.post(SendRequest::new(host.split(b"one", 3)?))?;
    assert_eq!(host.delivered()?, b"one");

    let mut batch = sender.batch();
    for round in 0..RING {
        receiver.post_recv(host.pd.buffer(128)?, 0)?;
        batch.post(SendRequest::new(&pattern(round, 128)[..]))?;
    }
    assert_eq!(batch.submit(), RING);
    for round in 0..RING {
        assert_eq!(host.delivered()?, pattern(round, 128), "round {round}");
    }
    Ok(())
}

/// A payload left in a WQE must not be taken for segments when the next lap's list is shorter.
#[test]
fn short_messages_reach_their_buffers_wherever_the_device_leaves_them() -> Result {
    for options in INLINE_RECEIVES {
        let mut host = Host::new(options)?;
        let (mut sender, mut receiver) = host.pair(SendCaps::default(), recv_caps(3))?;
        for round in 0..3 * RING {
            let message = pattern(round, round % 70);
            receiver.post_recv(host.split(&[0; 72], 1 + round % 3)?, 0)?;
            let payload = if message.is_empty() {
                Default::default()
            } else {
                host.split(&message, 1)?
            };
            sender.post(SendRequest::new(payload))?;
            assert_eq!(host.delivered()?, message, "{options}: round {round}");
        }
    }
    Ok(())
}

#[test]
fn short_messages_reach_a_shared_queues_buffers() -> Result {
    for options in INLINE_RECEIVES {
        let mut host = Host::new(options)?;
        let mut srq = host.pd.shared_receive_queue::<Rc>(recv_caps(2))?;
        let builder = host
            .pd
            .queue_pair::<Rc>()
            .send(&host.sends, SendCaps::default());
        let qp = builder
            .shared_recv(&host.receives, &srq)
            .create()?
            .init(&host.local)?;
        let itself = qp.endpoint();
        let mut qp = qp.ready_to_receive(&itself)?.ready_to_send()?;
        for round in 0..2 * RING {
            let message = pattern(round, 1 + round % 40);
            srq.post_recv(host.split(&[0; 40], 1 + round % 2)?, 0)?;
            qp.post(SendRequest::new(host.pd.buffer_from(&message)?))?;
            assert_eq!(host.delivered()?, message, "{options}: round {round}");
        }
    }
    Ok(())
}

/// What the old connection left in the records and the rings must not run again.
#[test]
fn every_kind_of_doorbell_starts_afresh_after_a_reset() -> Result {
    for options in [
        "",
        "owner-mode",
        "chip=hip08",
        "qp-record=off",
        "chip=hip08,qp-record=off,cq-record=off",
    ] {
        let mut host = Host::new(options)?;
        let (mut sender, mut receiver) = host.pair(SendCaps::default(), RecvCaps::default())?;
        for (life, rounds) in [1, 1, 10, 3, 5 * RING, 2].into_iter().enumerate() {
            for round in 0..rounds {
                let message = pattern(life << 16 | round, 40);
                receiver.post_recv(host.pd.buffer(40)?, 0)?;
                sender.post(SendRequest::new(host.pd.buffer_from(&message)?))?;
                assert_eq!(
                    host.delivered()?,
                    message,
                    "{options}: life {life}, round {round}"
                );
            }
            (sender, receiver) = host.connect(sender.reset()?, receiver.reset()?)?;
        }
    }
    Ok(())
}

/// The kernel leaves the old count in the receive record, and the old WQEs name returned buffers.
#[test]
fn receives_from_before_a_reset_take_no_message() -> Result {
    let mut host = Host::new("")?;
    let (sender, mut receiver) = host.pair(SendCaps::default(), RecvCaps::default())?;
    receiver.post_recv(host.pd.buffer(64)?, 0)?;
    let (mut sender, mut receiver) = host.connect(sender.reset()?, receiver.reset()?)?;
    // While its buffer is registered, the old WQE would work.
    let _cancelled = host.received()?;
    sender.post(SendRequest::new(host.pd.buffer_from(&[1; 64])?))?;
    assert!(host.sends.wait(Duration::from_millis(100))?.is_none());
    receiver.post_recv(host.pd.buffer(64)?, 1)?;
    assert_eq!(host.delivered()?, [1; 64]);
    Ok(())
}

#[test]
fn a_message_never_spills_into_the_segments_of_an_earlier_lap() -> Result {
    for chip in ["chip=hip08", "chip=hip09"] {
        let mut host = Host::new(chip)?;
        let (mut sender, mut receiver) = host.pair(SendCaps::default(), recv_caps(3))?;
        let mut returned = Vec::new();
        for _ in 0..RING {
            receiver.post_recv(host.split(&[0; 300], 3)?, 0)?;
            sender.post(SendRequest::new(host.pd.buffer_from(&[1; 300])?))?;
            host.sent()?.outcome()?;
            returned.push(host.received()?);
        }
        receiver.post_recv(host.pd.buffer(100)?, 0)?;
        sender.post(SendRequest::new(host.pd.buffer_from(&[2; 150])?))?;
        let cause = host.sent()?.outcome().unwrap_err().cause();
        assert_eq!(cause, Cause::RemoteInvalidRequest, "{chip}");
        assert_eq!(contents(&returned[0])?, [1; 300], "{chip}");
    }
    Ok(())
}

/// Each has a mapping of its own, for direct WQEs, and the kernel limits a process's mappings.
#[test]
fn ten_thousand_queue_pairs_live_at_once() -> Result {
    let mut host = Host::new("")?;
    let builder = host
        .pd
        .queue_pair::<Rc>()
        .send(&host.sends, SendCaps::default());
    let builder = builder
        .recv(&host.receives, RecvCaps::default())
        .overcommit();
    let mut all = (0..10_000)
        .map(|_| builder.create())
        .collect::<rdma::Result<Vec<_>>>()?;
    let (first, last) = (all.swap_remove(0), all.swap_remove(0));
    let (mut sender, mut receiver) = host.connect(first, last)?;
    receiver.post_recv(host.pd.buffer(8)?, 0)?;
    sender.post(SendRequest::new(b"crowded"))?;
    assert_eq!(host.delivered()?, b"crowded");
    Ok(())
}

/// Each has a doorbell page, which costs the software device a descriptor.
#[test]
fn dropped_completion_queues_leave_no_doorbell_pages_behind() -> Result {
    const QUEUES: usize = 600;
    let host = Host::new("")?;
    for _ in 0..QUEUES {
        host.pd.device().completion_queue(1)?;
    }
    // Other tests have pages open too, but far fewer.
    let pages = std::fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| std::fs::read_link(entry.ok()?.path()).ok())
        .filter(|target| target.to_string_lossy().contains("rdma-sim-uar"));
    assert!((1..QUEUES).contains(&pages.count()));
    Ok(())
}
