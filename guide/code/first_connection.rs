//! A first connection: a server that shouts back what its client says.

use crate::{PATIENCE, Result};

// ANCHOR: prepare
use rdma::{Buffer, CompletionQueue, Device, ProtectionDomain, QueuePair};
use rdma::{RecvCaps, SendCaps, SendRequest, net, state::Reset, transport::Rc};
use std::{net::SocketAddr, thread};

fn prepare(
    name: &str,
) -> Result<(ProtectionDomain, CompletionQueue, QueuePair<Rc, Reset>)> {
    let device = Device::open(name)?;
    let pd = device.protection_domain()?;
    let cq = device.completion_queue(128)?;
    let qp = pd
        .queue_pair::<Rc>()
        .send(&cq, SendCaps::default())
        .recv(&cq, RecvCaps::default())
        .create()?;
    Ok((pd, cq, qp))
}
// ANCHOR_END: prepare

// ANCHOR: server
fn server(name: &str, mut listener: net::Listener) -> Result {
    let (pd, mut cq, qp) = prepare(name)?;

    let incoming = listener.accept()?;
    let mut qp = incoming.init(qp)?;
    qp.post_recv(pd.buffer(64)?, 0)?;
    let (mut qp, client) = incoming.establish(qp, b"")?;

    let mut message = next_message(&mut cq)?;
    println!("the server got: {}", str::from_utf8(&message)?);
    message.make_ascii_uppercase();
    qp.post(SendRequest::new(message))?;

    // Dropping the queue pair now could cancel the answer.
    client.wait_until_gone(PATIENCE)?;
    Ok(())
}
// ANCHOR_END: server

// ANCHOR: client
fn client(name: &str, server: SocketAddr) -> Result {
    let (pd, mut cq, qp) = prepare(name)?;

    let outgoing = net::connect(server)?;
    let mut qp = outgoing.init(qp)?;
    qp.post_recv(pd.buffer(64)?, 0)?;
    let (mut qp, _server) = outgoing.establish(qp, b"")?;

    qp.post(SendRequest::new(pd.buffer_from(b"hello, rdma")?))?;
    let answer = next_message(&mut cq)?;
    println!("the client got: {}", str::from_utf8(&answer)?);
    Ok(())
}
// ANCHOR_END: client

// ANCHOR: next_message
fn next_message(cq: &mut CompletionQueue) -> Result<Buffer> {
    loop {
        let completion = cq.wait(PATIENCE)?.ok_or("timed out")?;
        completion.outcome()?;
        if completion.is_receive() {
            return Ok(completion.into_buffer().ok_or("no buffer was posted")?);
        }
    }
}
// ANCHOR_END: next_message

// ANCHOR: run
pub fn run(name: &str) -> Result {
    let listener = net::Listener::bind("127.0.0.1:0")?;
    let address = listener.local_addr();

    let servers_device = name.to_owned();
    let server = thread::spawn(move || server(&servers_device, listener));
    client(name, address)?;
    server.join().expect("the server does not panic")
}
// ANCHOR_END: run
