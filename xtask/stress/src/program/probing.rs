//! Checks that a shared receive queue has lost no receive to the queue pairs that it outlived.

use std::time::Duration;

use rdma::sim::Faults;
use rdma::transport::Rc;
use rdma::{RecvCaps, SendCaps, SendRequest, SharedReceiveQueue};

use super::queues::Srq;
use super::world::{Host, World};
use super::{faults, polling};
use crate::model::{Content, Expected, Flag, Loans, Message, Record, immediate_of};

/// Every queue pair is gone, and every completion queue is empty.
pub fn use_up_shared_receives(world: &World) {
    // After an overflow or an unplug, receives come back only when their queue is destroyed.
    if world.plan.overcommits || world.plan.unplugs {
        return;
    }
    faults::heal(world);
    world.fabric.set_faults(Faults::default()).unwrap();
    for host in &world.hosts {
        for queue in host.shared_queues.take_all() {
            // Only a connection's message can be cut short.
            if let Srq::Rc(srq) = &queue.srq {
                use_up(world, host, srq).unwrap();
            }
            host.shared_queues.put(queue);
        }
    }
}

/// Sends one empty message for each receive that is said to be outstanding.
fn use_up(world: &World, host: &Host, srq: &SharedReceiveQueue<Rc>) -> rdma::Result<()> {
    let mut cq = host.device.completion_queue(srq.depth() + 256)?;
    let builder = || host.pd.queue_pair::<Rc>().send(&cq, SendCaps::default());
    let sender = builder().recv(&cq, RecvCaps::default()).create()?;
    let receiver = builder().shared_recv(&cq, srq).create()?;
    let (sender, receiver) = (sender.init(&host.local)?, receiver.init(&host.local)?);
    let receiver = receiver.ready_to_receive(&sender.endpoint())?;
    let mut sender = sender
        .ready_to_receive(&receiver.endpoint())?
        .ready_to_send()?;

    for left in (1..=srq.outstanding()).rev() {
        let token = world.next_number();
        let record = Record {
            expected: Expected::Send,
            loans: Loans::default(),
            queue_pair: Some(sender.id()),
            is_reliable: true,
            abandoned: Flag::default(),
        };
        let message = Message {
            content: Content::Sent(Vec::new()),
            immediate: Some(immediate_of(token)),
            stream: None,
        };
        world.book().open(token, record, Some(message));
        sender.post(
            SendRequest::new(())
                .token(token)
                .immediate(immediate_of(token)),
        )?;
        world.fabric.run_for(Duration::from_millis(1));
        polling::drain(world, host, &mut cq, usize::MAX);
        assert_eq!(srq.outstanding(), left - 1, "a shared receive was lost");
        world.book().probed += 1;
    }
    drop((sender, receiver));
    polling::drain(world, host, &mut cq, usize::MAX);
    Ok(())
}
