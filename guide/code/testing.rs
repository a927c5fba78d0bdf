//! Testing with the software NIC.

use crate::Result;
use crate::host::{Host, connect};
use rdma::sim::{Fabric, Faults};
use rdma::{Cause, SendRequest};
use std::time::Duration;

const MINUTE: Duration = Duration::from_secs(60);

pub fn run(name: &str) -> Result {
    // ANCHOR: fabric
    let fabric = Fabric::new(42);
    fabric.pause();
    let (client_node, server_node) = (fabric.add(name)?, fabric.add(name)?);

    let mut client = Host::on(client_node.open()?)?;
    let mut server = Host::on(server_node.open()?)?;
    let (mut to_server, mut to_client) =
        connect(client.queue_pair()?, server.queue_pair()?)?;
    // ANCHOR_END: fabric

    // ANCHOR: loss
    let faults = Faults::builder().loss(0.1).duplication(0.1).reordering(0.1);
    fabric.set_faults(faults.build())?;
    for number in 0..50_u8 {
        to_client.post_recv(server.pd.buffer(1)?, 0)?;
        to_server.post(SendRequest::new(&[number]))?;
    }
    fabric.run_for(MINUTE);

    let arrived = server.cq.poll().flat_map(|completion| completion.into_buffers());
    assert!(arrived.map(|message| message[0]).eq(0..50));
    let sent = client.cq.poll().filter(|sent| sent.outcome().is_ok());
    println!("{} messages arrived once each, in order", sent.count());
    // ANCHOR_END: loss

    // ANCHOR: kill
    server_node.kill();
    to_server.post(SendRequest::new(b"anyone there?"))?;
    fabric.run_for(MINUTE);

    let completion = client.cq.poll_one().ok_or("no completion")?;
    let cause = completion.outcome().unwrap_err().cause();
    assert_eq!(cause, Cause::RetriesExceeded);
    println!("{cause}");
    // ANCHOR_END: kill
    Ok(())
}

// ANCHOR: solution
pub fn solution(name: &str) -> Result {
    for outage in [Duration::from_secs(1), Duration::from_secs(10)] {
        let fabric = Fabric::new(42);
        fabric.pause();
        let (a, b) = (fabric.add(name)?, fabric.add(name)?);
        let (mut client, server) = (Host::on(a.open()?)?, Host::on(b.open()?)?);
        let (mut to_server, mut to_client) =
            connect(client.queue_pair()?, server.queue_pair()?)?;
        to_client.post_recv((), 0)?;

        fabric.cut(&a, &b);
        to_server.post(SendRequest::new(()))?;
        fabric.run_for(outage);
        fabric.mend(&a, &b);
        fabric.run_for(MINUTE);

        let outcome = client.cq.poll_one().ok_or("no completion")?.outcome();
        println!(
            "cut for {outage:?}: {:?}",
            outcome.map_err(|failure| failure.cause())
        );
    }
    Ok(())
}
// ANCHOR_END: solution
