//! Shared receive queues.

use crate::host::{Host, connect};
use crate::{PATIENCE, Result};
use rdma::{Event, RecvCaps, SendCaps, SendRequest, transport::Rc};
use std::collections::HashMap;

pub fn run(name: &str) -> Result {
    let (mut client, mut server) = (Host::open(name)?, Host::open(name)?);

    // ANCHOR: create
    let caps = RecvCaps::builder().depth(8).build();
    let mut srq = server.pd.shared_receive_queue::<Rc>(caps)?;
    let pool = server.pd.pool(4, 1024)?;
    while let Some(buffer) = pool.take() {
        srq.post_recv(buffer, 0)?;
    }
    // ANCHOR_END: create

    // ANCHOR: connect
    let builder = server
        .pd
        .queue_pair::<Rc>()
        .send(&server.cq, SendCaps::builder().depth(4).build())
        .shared_recv(&server.cq, &srq);

    let (mut clients, mut connections) = (Vec::new(), HashMap::new());
    for who in ["Ada", "Ben", "Cy"] {
        let qp = builder.create()?.init(&server.local)?;
        let (to_server, to_client) = connect(client.queue_pair()?, qp)?;
        clients.push(to_server);
        connections.insert(to_client.id(), (who, to_client));
    }
    // ANCHOR_END: connect

    // ANCHOR: serve
    for (index, text) in
        [(2, "one"), (0, "two"), (1, "three"), (0, "four"), (2, "five")]
    {
        clients[index].post(SendRequest::new(text.as_bytes()))?;
        client.success()?;

        let completion = server.success()?;
        let (who, _qp) = &connections[&completion.queue_pair()];
        let message = completion.into_buffer().ok_or("no buffer")?;
        println!("{who} says {}", str::from_utf8(&message)?);
        srq.post_recv(message, 0)?;
    }
    // ANCHOR_END: serve

    // ANCHOR: limit
    srq.arm_limit(2)?;
    for qp in &mut clients {
        qp.post(SendRequest::new(b"all at once"))?;
    }
    loop {
        let event = server.pd.device().wait_event(PATIENCE)?.ok_or("timed out")?;
        if let Event::SharedQueueLow { .. } = event {
            println!("fewer than 2 receives are left");
            break;
        }
    }
    // ANCHOR_END: limit
    Ok(())
}
