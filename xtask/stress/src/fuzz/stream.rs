//! A byte stream's peer that offers any terms and sends anything. The stream must not panic or
//! hang, and the listener and its other stream must not notice.

use std::time::Duration;

use rdma::net::frame::{Decoded, Frame, Greeting, Terms};
use rdma::rights::WriteOnly;
use rdma::sim::Fabric;
use rdma::tokio::{RdmaListener, RdmaStream};
use rdma::transport::Rc;
use rdma::{Device, RecvCaps, RemoteSlice, SendCaps, SendRequest, WriteRequest};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

const MOMENT: Duration = Duration::from_millis(5);

/// The input is the terms, then four bytes for each step.
pub fn check(input: &[u8]) {
    let Some((terms, steps)) = input.split_first_chunk() else {
        return;
    };
    let fabric = Fabric::new(1);
    fabric.block_on(async {
        let device = fabric
            .add("sim:mlx5,memlock=4194304")
            .unwrap()
            .open()
            .unwrap();
        let listener = RdmaListener::bind(&device, "127.0.0.1:0").await.unwrap();
        let mut honest = RdmaStream::connect(&device, listener.local_addr())
            .await
            .unwrap();
        let (mut served, _) = listener.accept().await.unwrap();
        let peer = fabric.add("sim:mlx4").unwrap().open().unwrap();
        misbehave(&peer, &listener, Terms(*terms), steps).await;

        honest.write_all(b"untouched").await.unwrap();
        drop(honest);
        let mut read = Vec::new();
        served.read_to_end(&mut read).await.unwrap();
        assert_eq!(read, b"untouched");
    });
}

async fn misbehave(device: &Device, listener: &RdmaListener, terms: Terms, steps: &[u8]) {
    let (pd, mut cq) = (
        device.protection_domain().unwrap(),
        device.completion_queue(128).unwrap(),
    );
    let qp = pd
        .queue_pair::<Rc>()
        .send(&cq, SendCaps::default())
        .recv(&cq, RecvCaps::default());
    let local = device.port(1).unwrap().address().unwrap();
    let qp = qp.create().unwrap().init(&local).unwrap();
    let mut tcp = TcpStream::connect(listener.local_addr()).await.unwrap();
    tcp.set_nodelay(true).unwrap();
    let request = Frame::Request(Greeting {
        endpoint: qp.endpoint().to_bytes(),
        terms: Some(terms),
        data: Vec::new(),
    });
    tcp.write_all(&request.encode().unwrap()).await.unwrap();
    let mut answer = Vec::new();
    let answer = loop {
        assert!(tcp.read_buf(&mut answer).await.unwrap() > 0);
        match Frame::decode(&answer).unwrap() {
            Decoded::Needs(_) => {}
            Decoded::Frame(Frame::Accept(answer)) => break answer,
            Decoded::Frame(other) => return assert!(matches!(other, Frame::Reject(_))),
        }
    };
    let server = qp.decode_peer(&answer.endpoint).unwrap();
    let mut qp = qp
        .ready_to_receive(&server)
        .unwrap()
        .ready_to_send()
        .unwrap();
    tcp.write_all(&Frame::Ready.encode().unwrap())
        .await
        .unwrap();
    let (mut stream, _) = listener.accept().await.unwrap();
    let marker = &answer.terms.unwrap().0[..12];

    let nowhere = RemoteSlice::<WriteOnly>::from_parts(0, 0, 0).unwrap();
    let mut room = [0; 10_000];
    for &[kind, a, b, c] in steps.as_chunks().0.iter().take(200) {
        let length = usize::from(u16::from_be_bytes([a, b])) % room.len();
        let payload = || {
            let mut buffer = pd.buffer(length.max(1)).unwrap();
            buffer.set_len(length).unwrap();
            buffer
        };
        // A full queue refuses the request, which is one more way for the peer to be odd.
        match kind % 8 {
            0 => drop(qp.post(SendRequest::new(&[marker, &[0, a % 5, b, c]].concat()[..]))),
            1 => drop(qp.post(SendRequest::new(payload()))),
            2 => drop(qp.post(SendRequest::new(payload()).immediate(c.into()))),
            3 => drop(qp.post(WriteRequest::new((), nowhere).immediate(c.into()))),
            4 => drop(qp.post_recv(payload(), 0)),
            5 => drop(timeout(MOMENT, stream.read(&mut room[..length])).await),
            6 => drop(timeout(MOMENT, stream.write(&room[..length])).await),
            _ => sleep(MOMENT * u32::from(c)).await,
        };
        cq.poll().for_each(drop);
        assert!(stream.counters().unread() <= 64);
    }
    drop((qp, tcp));
    let ended = timeout(Duration::from_secs(30), stream.read_to_end(&mut Vec::new())).await;
    assert!(ended.is_ok(), "the stream did not end with its peer");
}

pub fn samples() -> Vec<Vec<u8>> {
    let terms = [&[7; 12][..], &[0, 0, 0x20, 0, 0, 1, 1, 1]].concat();
    let (data, wait, read) = ([1, 0x20, 0, 0], [7, 0, 0, 1], [5, 0x20, 0, 0]);
    let (receive, write) = ([4, 0x20, 0, 0], [6, 0, 9, 0]);
    let (grant, give_back, finish) = ([0, 1, 0, 9], [0, 2, 0, 0], [0, 3, 0, 0]);
    let polite = [
        receive, receive, data, wait, read, grant, write, give_back, wait, finish, read,
    ];
    [&polite[..], &[data; 70]]
        .map(|steps| [&terms, steps.as_flattened()].concat())
        .into()
}
