//! Connecting through the kernel's connection manager.

use crate::Result;
use crate::host::Host;
use rdma::{SendRequest, cm, transport::Rc};
use std::{net::SocketAddr, thread};

// ANCHOR: ends
fn server(mut listener: cm::Listener) -> Result {
    let incoming = listener.accept()?;
    let mut host = Host::on(incoming.device()?)?;
    let mut qp = host.queue_pair::<Rc>()?;
    qp.post_recv(host.pd.buffer(64)?, 0)?;
    let (_qp, client) = incoming.establish(qp, b"")?;

    println!("the server got: {}", str::from_utf8(&host.buffer_back()?)?);
    client.wait_until_gone(crate::PATIENCE)?;
    Ok(())
}

fn client(server: SocketAddr) -> Result {
    let outgoing = cm::connect(server)?;
    let mut host = Host::on(outgoing.device()?)?;
    let (mut qp, _server) = outgoing.establish(host.queue_pair::<Rc>()?, b"")?;

    qp.post(SendRequest::new(b"hello through rdma_cm"))?;
    host.success()?;
    Ok(())
}
// ANCHOR_END: ends

pub fn run(name: &str) -> Result {
    // On RoCE a GID is an IP address.
    let ip = Host::open(name)?.local.gid_entry().gid().to_ip();
    let listener = cm::Listener::bind((ip, 0))?;
    let address = listener.local_addr();

    let server = thread::spawn(move || server(listener));
    client(address)?;
    server.join().expect("the server does not panic")
}
