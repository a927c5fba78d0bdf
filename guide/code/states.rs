//! The state machine: connecting by hand.

use crate::{PATIENCE, Result};
use rdma::state::{CanReceive, Init, Reset, Rtr, Rts};
use rdma::transport::Rc;
use rdma::{
    AnyQueuePair, Device, ProtectionDomain, QueuePair, RecvCaps, SendCaps, SendRequest,
};

pub fn run(name: &str) -> Result {
    // ANCHOR: reset
    let device = Device::open(name)?;
    let pd = device.protection_domain()?;
    let mut cq = device.completion_queue(256)?;
    let builder = pd
        .queue_pair::<Rc>()
        .send(&cq, SendCaps::default())
        .recv(&cq, RecvCaps::default());

    let alice: QueuePair<Rc, Reset> = builder.create()?;
    let bob: QueuePair<Rc, Reset> = builder.create()?;
    println!("created: {}", alice.query()?.stage());
    // ANCHOR_END: reset

    // ANCHOR: init
    let local = device.port(1)?.address()?;
    let alice: QueuePair<Rc, Init> = alice.init(&local)?;
    let mut bob: QueuePair<Rc, Init> = bob.init(&local)?;
    println!("bound to a port: {}", alice.query()?.stage());
    expect_a_message(&mut bob, &pd)?;
    // ANCHOR_END: init

    // ANCHOR: rtr
    // These bytes would cross a socket, or go through a database.
    let (from_alice, from_bob) =
        (alice.endpoint().to_bytes(), bob.endpoint().to_bytes());

    let (to_bob, to_alice) =
        (alice.decode_peer(&from_bob)?, bob.decode_peer(&from_alice)?);
    let alice: QueuePair<Rc, Rtr> = alice.ready_to_receive(&to_bob)?;
    let _bob: QueuePair<Rc, Rtr> = bob.ready_to_receive(&to_alice)?;
    println!("knows its peer: {}", alice.query()?.stage());
    // ANCHOR_END: rtr

    // ANCHOR: rts
    let mut alice: QueuePair<Rc, Rts> = alice.ready_to_send()?;
    println!("may send: {}", alice.query()?.stage());

    alice.post(SendRequest::new(b"hello, Bob"))?;
    for _ in 0..2 {
        let completion = cq.wait(PATIENCE)?.ok_or("timed out")?;
        completion.outcome()?;
        if let Some(message) = completion.into_buffer() {
            println!("Bob got: {}", str::from_utf8(&message)?);
        }
    }
    // ANCHOR_END: rts

    // ANCHOR: any
    let mut alice = AnyQueuePair::from(alice);
    alice.reset()?;
    if let Err(refusal) = alice.post(SendRequest::new(b"still there?")) {
        println!("{refusal}");
    }
    // ANCHOR_END: any
    Ok(())
}

// ANCHOR: generic
fn expect_a_message<S: CanReceive>(
    qp: &mut QueuePair<Rc, S>,
    pd: &ProtectionDomain,
) -> Result {
    Ok(qp.post_recv(pd.buffer(64)?, 0)?)
}
// ANCHOR_END: generic
