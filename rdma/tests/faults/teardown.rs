//! Nothing is lost when queue pairs, completion queues and devices go at an awkward moment.

use std::time::Duration;

use rdma::state::{Reset, Rts, SharedRq};
use rdma::transport::Rc;
use rdma::*;

use crate::common::{PATIENCE, eventually, join};
use crate::rig::{Rig, on_every_variant};

const SRQ_DEPTH: usize = 4;
const LONG: usize = 256 << 10;

type Server<S> = QueuePair<Rc, S, SharedRq>;

fn shared_queue(rig: &Rig) -> SharedReceiveQueue<Rc> {
    let caps = RecvCaps::builder().depth(SRQ_DEPTH).build();
    rig.server.pd.shared_receive_queue(caps).unwrap()
}

fn create(rig: &Rig, cq: &CompletionQueue, srq: &SharedReceiveQueue<Rc>) -> Server<Reset> {
    let builder = rig
        .server
        .pd
        .queue_pair()
        .send(cq, SendCaps::builder().depth(1).build());
    builder.shared_recv(cq, srq).overcommit().create().unwrap()
}

fn connect(rig: &Rig, server: Server<Reset>) -> (QueuePair<Rc, Rts>, Server<Rts>) {
    let local = rig.server.device.port(1).unwrap().address().unwrap();
    join(rig.client.queue_pair(), server.init(&local).unwrap())
}

/// Posts one receive, and gives a server that has filled part of it. Its client has gone.
fn half_arrived(
    rig: &mut Rig,
    srq: &mut SharedReceiveQueue<Rc>,
    server: Server<Reset>,
) -> Server<Rts> {
    let (mut client, server) = connect(rig, server);
    srq.post_recv(rig.server.pd.buffer(LONG).unwrap(), 1)
        .unwrap();
    srq.arm_limit(1).unwrap();
    client
        .post(SendRequest::new(rig.client.pd.buffer(LONG).unwrap()))
        .unwrap();
    let is_taken = |event: &Event| matches!(event, Event::SharedQueueLow { .. });
    // The transfer soon stalls until a timeout, for which the client does not stay.
    rig.fabric
        .set_faults(sim::Faults::builder().loss(0.4).build())
        .unwrap();
    eventually(|| {
        rig.fabric.run_for(Duration::from_millis(100));
        rig.server.events().iter().any(is_taken)
    });
    drop(client);
    assert_eq!(rig.server.results(), []);
    server
}

#[test]
fn a_half_filled_shared_receive_comes_back_from_a_drop_or_a_reset() {
    on_every_variant(|mut rig| {
        let (mut srq, mut reused) = (shared_queue(&rig), None);
        for round in 0..=SRQ_DEPTH {
            let server = reused
                .take()
                .unwrap_or_else(|| create(&rig, &rig.server.cq, &srq));
            let server = half_arrived(&mut rig, &mut srq, server);
            match round % 3 {
                0 => drop(server),
                _ => reused = Some(server.reset().unwrap()),
            }
            assert_eq!(rig.server.results(), [(1, Some(Cause::Flushed))]);
            assert_eq!(srq.outstanding(), 0);
        }
    });
}

#[test]
fn a_drop_does_not_wait_for_a_device_that_is_slow_to_flush() {
    on_every_variant(|mut rig| {
        let mut srq = shared_queue(&rig);
        let server = create(&rig, &rig.server.cq, &srq);
        let server = half_arrived(&mut rig, &mut srq, server)
            .into_errored()
            .unwrap();
        // This refuses the query that would make the paused device flush.
        rig.server.node.fail_next_command(libc::EAGAIN);
        drop(server);
        assert_eq!(rig.server.results(), []);
        rig.fabric.run_until_idle();
        assert_eq!(rig.server.results(), [(1, Some(Cause::Flushed))]);
        assert!(srq.destroy().unwrap().is_empty());
    });
}

#[test]
fn a_device_that_never_flushes_is_given_up_on() {
    let mut rig = Rig::new("sim:mlx5", 1);
    let mut srq = shared_queue(&rig);
    let server = create(&rig, &rig.server.cq, &srq);
    let server = half_arrived(&mut rig, &mut srq, server)
        .into_errored()
        .unwrap();
    rig.server.node.fail_next_command(libc::EAGAIN);
    drop(server);
    assert_eq!(srq.destroy().unwrap().len(), 1);
}

#[test]
fn a_dropped_completion_queue_gives_a_shared_queue_its_room_and_a_pool_its_buffers() {
    on_every_variant(|rig| {
        let (mut srq, pool) = (shared_queue(&rig), rig.server.pd.pool(1, 64).unwrap());
        for order in ["before the message", "before the queue pair", "last"] {
            let mut cq = Some(rig.server.device.completion_queue(16).unwrap());
            let (mut client, server) = connect(&rig, create(&rig, cq.as_ref().unwrap(), &srq));
            srq.post_recv(pool.take().unwrap(), 1).unwrap();
            cq.take_if(|_| order == "before the message");
            client.post(SendRequest::new(b"unread")).unwrap();
            rig.fabric.run_until_idle();
            cq.take_if(|_| order == "before the queue pair");
            drop(server);
            drop(cq);
            assert_eq!((srq.outstanding(), pool.available()), (0, 1), "{order}");
        }
        assert!(srq.destroy().unwrap().is_empty());
    });
}

#[test]
fn shared_receives_come_back_from_destroy_after_an_unplug() {
    on_every_variant(|mut rig| {
        let mut srq = shared_queue(&rig);
        let server = create(&rig, &rig.server.cq, &srq);
        let server = half_arrived(&mut rig, &mut srq, server);
        srq.post_recv(rig.server.pd.buffer(8).unwrap(), 2).unwrap();
        rig.server.node.unplug();
        drop(server);
        assert_eq!(rig.server.results(), []);
        let returned = srq
            .destroy()
            .unwrap()
            .into_iter()
            .filter_map(Completion::into_buffer);
        assert_eq!(returned.count(), 2);
    });
}

#[test]
fn shared_receives_come_back_from_destroy_after_an_overflow() {
    const MESSAGES: usize = 200;
    on_every_variant(|rig| {
        let caps = RecvCaps::builder().depth(MESSAGES).build();
        let mut srq = rig.server.pd.shared_receive_queue(caps).unwrap();
        let mut cq = rig.server.device.completion_queue(1).unwrap();
        srq.post_recv_batch((0..MESSAGES as u64).map(|token| ((), token)))
            .unwrap();
        let mut pairs: Vec<_> = (0..4)
            .map(|_| connect(&rig, create(&rig, &cq, &srq)))
            .collect();
        for (client, _) in &mut pairs {
            client
                .post_batch((0..MESSAGES / 4).map(|_| SendRequest::new(())))
                .unwrap();
        }
        rig.fabric.run_for(Duration::from_secs(1));
        let has_overflowed = |event: &Event| matches!(event, Event::CompletionQueueFailed { .. });
        assert!(rig.server.events().iter().any(has_overflowed));
        drop(pairs);
        let polled: Vec<_> = cq.poll().collect();
        let all = polled.into_iter().chain(srq.destroy().unwrap());
        let mut tokens: Vec<_> = all.map(|done| done.token()).collect();
        tokens.sort();
        assert_eq!(tokens, Vec::from_iter(0..MESSAGES as u64));
    });
}

#[test]
fn a_program_that_only_polls_learns_of_an_unplug() {
    let mut rig = Rig::new("sim:mlx5", 1);
    let [_sender, mut receiver] = rig.connect();
    receiver
        .post_recv(rig.server.pd.buffer(8).unwrap(), 1)
        .unwrap();
    assert!((0..1000).all(|_| rig.server.cq.poll_one().is_none()));
    rig.server.node.unplug();
    eventually(|| rig.server.results() == [(1, Some(Cause::DeviceGone))]);
    assert!(rig.server.cq.wait(PATIENCE).is_err());
    assert_eq!(rig.server.events(), [Event::DeviceGone]);
}
