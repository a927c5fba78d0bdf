//! Connecting by socket address, blocking.

#[path = "../common/mod.rs"]
mod common;

mod clients;
mod connecting;
mod failures;
mod frames;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use common::{Host, PATIENCE};
use rdma::net::frame::{Decoded, Frame, Greeting};
use rdma::net::{self, Incoming, Listener, Outgoing};
use rdma::sim::Fabric;
use rdma::transport::Rc;

/// A client's machine and a server's.
fn hosts_named(names: [&str; 2]) -> [Host; 2] {
    let fabric = Fabric::new(6);
    names.map(|name| Host::new(fabric.add(name).unwrap().open().unwrap()))
}

fn hosts() -> [Host; 2] {
    hosts_named(["sim:mlx5", "sim:mlx5"])
}

fn listen() -> Listener {
    let mut listener = Listener::bind("127.0.0.1:0").unwrap();
    listener.set_timeout(PATIENCE);
    listener
}

/// Runs a client and a server against each other.
fn meet<C: Send, S>(
    listener: &mut Listener,
    client: impl FnOnce(Outgoing) -> C + Send,
    server: impl FnOnce(Incoming) -> S,
) -> (C, S) {
    let address = listener.local_addr();
    std::thread::scope(|scope| {
        let client = scope.spawn(move || client(net::connect_timeout(address, PATIENCE).unwrap()));
        let server = server(listener.accept_timeout(PATIENCE).unwrap().unwrap());
        (client.join().unwrap(), server)
    })
}

/// A client that is played by hand, and has sent `bytes`.
fn raw_client(address: SocketAddr, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(bytes).unwrap();
    stream
}

fn request_from(host: &Host) -> Vec<u8> {
    let endpoint = host.init::<Rc>(1).endpoint().to_bytes();
    let data = b"by hand".to_vec();
    Frame::Request(Greeting {
        endpoint,
        terms: None,
        data,
    })
    .encode()
    .unwrap()
}

fn read_frame(mut stream: &TcpStream) -> Frame {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut bytes = Vec::new();
    loop {
        match Frame::decode(&bytes).unwrap() {
            Decoded::Frame(frame) => return frame,
            Decoded::Needs(count) => {
                let mut more = vec![0; count];
                stream.read_exact(&mut more).unwrap();
                bytes.extend(more);
            }
        }
    }
}
