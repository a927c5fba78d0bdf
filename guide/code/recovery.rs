//! Errors and recovery.

use crate::Result;
use crate::host::{connect, connected_hosts};
use rdma::{Buffer, WriteRequest, rights::WriteOnly};

pub fn run(name: &str) -> Result {
    let [(mut client, mut to_server), (server, to_client)] = connected_hosts(name)?;

    // ANCHOR: refused
    let slot = server.pd.buffer(8)?.expose(WriteOnly)?;
    let record = client.pd.buffer_from(b"a long record")?;

    let refusal = to_server.post(WriteRequest::new(record, slot.remote())).unwrap_err();
    println!("{refusal}");
    let mut record = refusal.into_buffer().ok_or("no buffer")?;
    record.set_len(6)?;
    // ANCHOR_END: refused

    // ANCHOR: failed
    let stale = server.pd.buffer(8)?.expose(WriteOnly)?.remote(); // Dropped, so revoked.
    to_server.post(WriteRequest::new(b"too late", stale).token(1))?;
    to_server.post(WriteRequest::new(record, slot.remote()).token(2))?;

    let mut unsent: Vec<Buffer> = Vec::new();
    for _ in 0..2 {
        let completion = client.wait()?;
        if let Err(failure) = completion.outcome() {
            let (cause, first) = (failure.cause(), failure.first_cause());
            println!(
                "request {}: {cause:?}, first cause {first:?}",
                completion.token()
            );
            unsent.extend(completion.into_buffers());
        }
    }
    if let Some(cause) = to_server.failure() {
        println!("the queue pair has failed: {cause}");
    }
    // ANCHOR_END: failed

    // ANCHOR: reconnect
    let (mut to_server, _to_client) = connect(
        to_server.reset()?.init(&client.local)?,
        to_client.reset()?.init(&server.local)?,
    )?;
    for record in unsent {
        to_server.post(WriteRequest::new(record, slot.remote()))?;
        client.success()?;
    }
    println!("after reconnecting: {}", str::from_utf8(&slot.revoke()?[..6])?);
    // ANCHOR_END: reconnect

    // ANCHOR: abort
    to_server.post_recv(client.pd.buffer(64)?, 3)?;
    let handle = to_server.abort_handle();
    std::thread::spawn(move || handle.abort());
    if let Err(failure) = client.wait()?.outcome() {
        println!("woken, because {}", failure.first_cause());
    }
    // ANCHOR_END: abort
    Ok(())
}
