//! Datagrams and the MTU.

use crate::Result;
use crate::host::Host;
use rdma::mtu::{LinkMtu, Mtu1024, PathMtu};
use rdma::state::{Init, Rts};
use rdma::transport::{Rc, Ud};
use rdma::{Outcome, QueuePair, RecvCaps, SendCaps, SendRequest};

// ANCHOR: socket
fn socket(host: &Host) -> Result<QueuePair<Ud, Rts>> {
    Ok(host.queue_pair::<Ud>()?.ready_to_receive()?.ready_to_send()?)
}
// ANCHOR_END: socket

pub fn run(name: &str) -> Result {
    echo(name)?;
    mtus(name)
}

fn echo(name: &str) -> Result {
    // ANCHOR: send
    let (mut client, mut server) = (Host::open(name)?, Host::open(name)?);
    let (mut client_qp, mut server_qp) = (socket(&client)?, socket(&server)?);
    server_qp.post_recv(server.pd.buffer(server_qp.max_message())?, 0)?;
    client_qp.post_recv(client.pd.buffer(client_qp.max_message())?, 0)?;

    let to_server = client_qp.destination(&server_qp.endpoint())?;
    client_qp.post(SendRequest::new(b"ping").to(&to_server))?;
    client.success()?;
    // ANCHOR_END: send

    // ANCHOR: reply
    let request = server.success()?;
    let sender = request.datagram().ok_or("not a datagram")?.sender();
    let to_client = server_qp.reply_to(sender)?;
    server_qp.post(SendRequest::new(request.into_buffers()).to(&to_client))?;

    println!("the echo says: {}", str::from_utf8(&client.buffer_back()?)?);
    // ANCHOR_END: reply
    Ok(())
}

fn mtus(name: &str) -> Result {
    // ANCHOR: link
    for link in [1500, 9000] {
        let path = LinkMtu::new(link).path_mtu()?;
        println!("a link MTU of {link} gives a path MTU of {path}");
    }
    // ANCHOR_END: link

    // ANCHOR: negotiate
    let (wide, mut narrow) = (Host::open(name)?, Host::open(name)?);
    narrow.local = narrow.local.with_mtu(PathMtu::Mtu512)?;

    let peer = narrow.queue_pair::<Rc>()?;
    let qp = wide.queue_pair::<Rc>()?.ready_to_receive(&peer.endpoint())?;
    println!("the two ends agree on {}", qp.mtu());
    // ANCHOR_END: negotiate

    // ANCHOR: fixed
    let local = wide.local.require_mtu::<Mtu1024>()?;
    let qp: QueuePair<Ud, Init<Mtu1024>> = wide
        .pd
        .queue_pair()
        .send(&wide.cq, SendCaps::default())
        .recv(&wide.cq, RecvCaps::default())
        .create()?
        .init(&local)?;
    let mut qp = qp.ready_to_receive()?.ready_to_send()?;

    let to_itself = qp.destination(&qp.endpoint())?;
    if let Err(refusal) =
        qp.post(SendRequest::new(wide.pd.buffer(1500)?).to(&to_itself))
    {
        println!("{refusal}");
    }
    // ANCHOR_END: fixed
    Ok(())
}

// ANCHOR: solution
pub fn solution(name: &str) -> Result {
    let (mut client, mut server) = (Host::open(name)?, Host::open(name)?);
    client.local = client.local.with_mtu(PathMtu::Mtu1024)?;
    let (mut client_qp, mut server_qp) = (socket(&client)?, socket(&server)?);
    let to_server = client_qp.destination(&server_qp.endpoint())?;

    let text: Vec<u8> = (b'a'..=b'z').cycle().take(2500).collect();
    let mtu = client_qp.max_message();
    for (number, piece) in (0..).zip(text.chunks(mtu)) {
        server_qp.post_recv(server.pd.buffer(mtu)?, 0)?;
        let piece = client.pd.buffer_from(piece)?;
        client_qp.post(SendRequest::new(piece).immediate(number).to(&to_server))?;
    }

    let mut whole = vec![0; text.len()];
    for _ in 0..text.len().div_ceil(mtu) {
        let completion = server.wait()?;
        let Outcome::Received { immediate: Some(number), length, .. } =
            completion.outcome()?
        else {
            return Err("a piece has no number".into());
        };
        // The number is the peer's, so it may be anything.
        let place = whole.chunks_mut(mtu).nth(number as usize);
        let place =
            place.filter(|place| place.len() == length).ok_or("a stray piece")?;
        place.copy_from_slice(&completion.into_buffer().ok_or("no buffer")?);
        println!("piece {number} has {length} bytes");
    }
    println!("the text is whole: {}", whole == text);
    Ok(())
}
// ANCHOR_END: solution
