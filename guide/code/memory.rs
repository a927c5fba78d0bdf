//! Memory and ownership.

use crate::Result;
use crate::host::{Host, connect, connected_hosts};
use rdma::{RecvCaps, SendCaps, SendRequest, transport::Rc};
use std::io::Write;

pub fn run(name: &str) -> Result {
    // ANCHOR: hosts
    let [(mut client, mut to_server), (mut server, mut to_client)] =
        connected_hosts(name)?;
    // ANCHOR_END: hosts

    // ANCHOR: pool
    let pool = server.pd.pool(4, 1024)?;
    for token in 0..3 {
        let buffer = pool.take().ok_or("the pool is empty")?;
        to_client.post_recv(buffer, token)?;
    }
    println!("receives posted, {} of 4 buffers free", pool.available());
    // ANCHOR_END: pool

    // ANCHOR: moved
    let mut buffer = client.pd.buffer(1024)?;
    buffer.clear();
    write!(buffer, "{} squared is {}", 12, 12 * 12)?;

    to_server.post(SendRequest::new(buffer))?;
    // `buffer` is gone: to touch it here would not compile.
    let buffer = client.buffer_back()?;
    println!("it is back, with {} of {} bytes used", buffer.len(), buffer.capacity());
    // ANCHOR_END: moved

    // ANCHOR: inline
    to_server.post(SendRequest::new(b"small enough to copy"))?;
    client.success()?;
    // ANCHOR_END: inline

    // ANCHOR: shared
    let poem = client.pd.register(b"so much depends upon".to_vec())?.share();
    let attached = to_server.attach(&poem)?;
    to_server.post(SendRequest::new(attached.range(8, 7)?))?;
    println!("still readable while it is sent: {}", str::from_utf8(&poem)?);
    client.success()?;
    // ANCHOR_END: shared

    // ANCHOR: receive
    for _ in 0..3 {
        let message = server.buffer_back()?;
        println!("the server got: {}", str::from_utf8(&message)?);
    }
    println!("messages dropped, {} of 4 buffers free", pool.available());
    // ANCHOR_END: receive
    Ok(())
}

// ANCHOR: solution
pub fn solution(name: &str) -> Result {
    let (mut client, mut server) = (Host::open(name)?, Host::open(name)?);
    let two_segments = client
        .pd
        .queue_pair::<Rc>()
        .send(&client.cq, SendCaps::builder().segments(2).build())
        .recv(&client.cq, RecvCaps::default())
        .create()?
        .init(&client.local)?;
    let (mut to_server, mut to_client) = connect(two_segments, server.queue_pair()?)?;

    let body = client.pd.buffer_from(b"the same long body")?.share();
    let body = to_server.attach(&body)?;
    let mut header = client.pd.buffer(16)?;
    for number in 1..=3 {
        to_client.post_recv(server.pd.buffer(64)?, 0)?;
        header.clear();
        write!(header, "copy {number}: ")?;
        to_server.post(SendRequest::new((header, body.all())))?;
        header = client.buffer_back()?;
        println!("{}", str::from_utf8(&server.buffer_back()?)?);
    }
    Ok(())
}
// ANCHOR_END: solution
