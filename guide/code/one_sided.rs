//! One-sided operations: WRITE, READ and atomics.

use crate::Result;
use crate::host::{Host, connected_hosts};
use rdma::rights::{ReadWrite, ReadWriteAtomic};
use rdma::{AtomicRequest, Outcome, ReadRequest, RemoteSlice, WriteRequest};
use rdma::{QueuePair, state::Rts, transport::Rc};

pub fn run(name: &str) -> Result {
    let [(mut client, mut to_server), (mut server, mut to_client)] =
        connected_hosts(name)?;

    // ANCHOR: expose
    // At the server:
    let board = server.pd.buffer_from(b"roses are ....")?.expose(ReadWrite)?;
    let ticket: Vec<u8> = board.remote().to_bytes();

    // At the client, which was sent the ticket:
    let remote = RemoteSlice::<ReadWrite>::from_bytes(&ticket)?;
    // ANCHOR_END: expose

    // ANCHOR: read
    to_server.post(ReadRequest::new(client.pd.buffer(64)?, remote))?;
    println!("the client read: {}", str::from_utf8(&client.buffer_back()?)?);
    // ANCHOR_END: read

    // ANCHOR: write
    to_server.post(WriteRequest::new(b"red!", remote.slice(10, 4)?))?;
    client.success()?;
    println!("the server has {} completions", server.cq.poll().count());
    // ANCHOR_END: write

    // ANCHOR: immediate
    to_client.post_recv((), 0)?;
    to_server.post(WriteRequest::new(b"ROSES", remote).immediate(7))?;
    client.success()?;
    if let Outcome::WriteArrived { length, immediate, .. } = server.wait()?.outcome()? {
        println!("the server is told of {length} bytes, with the number {immediate}");
    }
    // ANCHOR_END: immediate

    // ANCHOR: revoke
    let board = board.revoke()?;
    println!("the server's memory says: {}", str::from_utf8(&board)?);
    // ANCHOR_END: revoke

    // ANCHOR: atomic
    let counter = server.pd.buffer(8)?.expose(ReadWriteAtomic)?;
    counter.store_u64(0, 40)?;

    to_server.post(AtomicRequest::fetch_add(
        client.pd.buffer(8)?,
        counter.remote(),
        2,
    ))?;
    let before = client.success()?.previous_value().ok_or("not an atomic")?;
    println!("the counter went from {before} to {}", counter.load_u64(0)?);
    // ANCHOR_END: atomic
    Ok(())
}

// ANCHOR: solution
const FREE: u64 = 0;

/// Says whether the word was `from`, and so is now `to`.
fn change(
    host: &mut Host,
    qp: &mut QueuePair<Rc, Rts>,
    word: RemoteSlice<ReadWriteAtomic>,
    (from, to): (u64, u64),
) -> Result<bool> {
    qp.post(AtomicRequest::compare_swap(host.pd.buffer(8)?, word, from, to))?;
    Ok(host.success()?.previous_value() == Some(from))
}

pub fn solution(name: &str) -> Result {
    let [(mut client, mut to_server), (server, _to_client)] = connected_hosts(name)?;
    let lock = server.pd.buffer(8)?.expose(ReadWriteAtomic)?;

    let mut attempt = |step| change(&mut client, &mut to_server, lock.remote(), step);
    println!("1 locks: {}", attempt((FREE, 1))?);
    println!("2 locks: {}", attempt((FREE, 2))?);
    println!("1 unlocks: {}", attempt((1, FREE))?);
    println!("2 locks: {}", attempt((FREE, 2))?);
    Ok(())
}
// ANCHOR_END: solution
