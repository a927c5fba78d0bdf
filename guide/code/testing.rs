//! Testing with the software NIC.

use crate::Result;
use crate::host::{Host, connect};
use rdma::sim::{Fabric, Faults};
use rdma::tokio::{Reactor, cm};
use rdma::{Cause, Device, RecvCaps, SendCaps, SendRequest, transport::Rc};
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

fn reactor_and_queue_pair(
    device: &Device,
) -> Result<(Reactor, rdma::QueuePair<Rc, rdma::state::Reset>)> {
    let pd = device.protection_domain()?;
    let reactor = Reactor::new(device.completion_queue(256)?, &pd.pool(128, 64)?)?;
    let builder = pd.queue_pair().send(&reactor, SendCaps::default());
    let qp = builder.recv(&reactor, RecvCaps::default()).create()?;
    Ok((reactor, qp))
}

pub fn asynchronous(name: &str) -> Result {
    // ANCHOR: asynchronous
    let fabric = Fabric::new(42);
    fabric.set_faults(Faults::builder().loss(0.05).build())?;
    let (client_node, server_node) = (fabric.add(name)?, fabric.add(name)?);

    fabric.block_on(async {
        // The device in the options says which node this end is on.
        let options = cm::Options::builder().device(&server_node.open()?).build();
        let mut listener = cm::Listener::bind_with("0.0.0.0:7471", &options).await?;
        let server = tokio::spawn(async move {
            let incoming = listener.accept().await?;
            let (reactor, qp) = reactor_and_queue_pair(&incoming.device()?)?;
            Result::<_>::Ok(incoming.establish(&reactor, qp, b"").await?.0)
        });

        let options = cm::Options::builder().device(&client_node.open()?).build();
        let outgoing =
            cm::connect_with((server_node.address(), 7471), &options).await?;
        let (reactor, qp) = reactor_and_queue_pair(&outgoing.device()?)?;
        let (to_server, _) = outgoing.establish(&reactor, qp, b"").await?;
        let to_client = server.await??;

        to_server.send(b"hello").await?;
        println!("{}", str::from_utf8(&to_client.recv().await?)?);
        let silence = tokio::time::timeout(MINUTE, to_client.recv()).await;
        println!("a minute passed in silence: {}", silence.is_err());
        Ok(())
    })
    // ANCHOR_END: asynchronous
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
