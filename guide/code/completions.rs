//! Completions: tokens, outcomes, signalling and cancellation.

use crate::Result;
use crate::host::connected_hosts;
use rdma::{Completion, Outcome, SendRequest};

// ANCHOR: describe
fn describe(completion: Completion) {
    let token = completion.token();
    let what = match completion.outcome() {
        Ok(Outcome::Sent) => "was sent".to_owned(),
        Ok(Outcome::Received { length, .. }) => format!("received {length} bytes"),
        Ok(other) => format!("succeeded: {other:?}"),
        Err(failure) => format!("was {failure}"),
    };
    let buffers = completion.into_buffers().len();
    println!("request {token} {what}; buffers back: {buffers}");
}
// ANCHOR_END: describe

pub fn run(name: &str) -> Result {
    let [(mut client, mut to_server), (mut server, mut to_client)] =
        connected_hosts(name)?;

    // ANCHOR: tokens
    for token in 101..=104 {
        to_client.post_recv(server.pd.buffer(64)?, token)?;
    }
    to_server.post(SendRequest::new(client.pd.buffer_from(b"first")?).token(1))?;
    describe(client.wait()?);
    describe(server.wait()?);
    // ANCHOR_END: tokens

    // ANCHOR: unsignalled
    to_server.post(SendRequest::new(b"second").token(2).signaled(false))?;
    describe(server.wait()?);
    println!("the client has {} completions", client.cq.poll().count());

    to_server.post(SendRequest::new(b"third").token(3))?;
    describe(client.wait()?);
    describe(client.wait()?);
    describe(server.wait()?);
    // ANCHOR_END: unsignalled

    // ANCHOR: cancelled
    drop(to_client);
    describe(server.wait()?);
    // ANCHOR_END: cancelled
    Ok(())
}
