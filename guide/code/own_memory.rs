//! Bringing your own memory.
#![allow(unsafe_code)]

use crate::Result;
use crate::host::connected_hosts;
use rdma::rights::{ReadOnly, ReadWrite};
use rdma::{ReadRequest, SendRequest, WriteRequest, raw};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

pub fn run(name: &str) -> Result {
    let [(mut client, mut to_server), (mut server, mut to_client)] =
        connected_hosts(name)?;

    // ANCHOR: read_only
    let weights: Arc<[u8]> = Arc::from(&b"layer 1, layer 2"[..]);
    let served = server.pd.memory().read_only(weights.clone(), ReadOnly)?;

    let second_layer = served.remote().slice(9, 7)?;
    to_server.post(ReadRequest::new(client.pd.buffer(64)?, second_layer))?;
    println!("the client read: {}", str::from_utf8(&client.buffer_back()?)?);
    // ANCHOR_END: read_only

    // ANCHOR: foreign
    // This stands for another library's allocation.
    let tensor: Arc<[AtomicU8]> = (0..8).map(|_| AtomicU8::new(b'.')).collect();
    let (start, length) = (tensor.as_ptr().cast_mut().cast(), tensor.len());
    // SAFETY: the clone keeps the bytes, and no byte is used by two writers at once.
    let memory = unsafe {
        let keeper = tensor.clone();
        raw::register_foreign(&server.pd.memory(), start, length, ReadWrite, keeper)?
    };
    // ANCHOR_END: foreign

    // ANCHOR: halves
    to_server.post(WriteRequest::new(b"peer", memory.remote().slice(4, 4)?))?;
    tensor[..4].iter().zip(b"mine").for_each(|(cell, byte)| cell.store(*byte, Relaxed));
    client.success()?;

    to_server.post_recv(client.pd.buffer(64)?, 0)?;
    let attached = to_client.attach(&memory)?;
    to_client.post(SendRequest::new(attached.range(2, 4)?))?;
    server.success()?;
    println!("its middle is: {}", str::from_utf8(&client.buffer_back()?)?);
    // ANCHOR_END: halves

    // ANCHOR: release
    to_client.detach(attached)?;
    memory.revoke()?;
    println!("owners left: {}", Arc::strong_count(&tensor));
    // ANCHOR_END: release
    Ok(())
}
