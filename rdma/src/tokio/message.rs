//! What a connection receives.

use std::ops::Deref;

use crate::memory::Buffer;
use crate::work::completion::{Completion, Kind};

/// A SEND from the peer, or word of its WRITE with an immediate. It derefs to the bytes that were
/// sent, and dropping it returns its buffer to the pool.
///
/// ```
/// async fn print_next(connection: &rdma::tokio::Connection) -> rdma::Result<()> {
///     let message = connection.recv().await?;
///     match message.written() {
///         Some(length) => println!("the peer wrote {length} bytes"),
///         None => println!("the peer sent {:?}", &message[..]),
///     }
///     Ok(())
/// }
/// ```
#[derive(Debug)]
pub struct Message {
    buffer: Buffer,
    immediate: Option<u32>,
    written: Option<usize>,
}

impl Message {
    /// `None` unless the receive was one buffer.
    pub(super) fn of(completion: Completion) -> Option<Self> {
        let is_write = completion.kind == Kind::WRITE_ARRIVED;
        let is_one_buffer = completion.buffers.len() == 1;
        Some(Self {
            immediate: completion.immediate,
            written: is_write.then_some(completion.length as usize),
            buffer: completion.into_buffer().filter(|_| is_one_buffer)?,
        })
    }

    /// The number that the sender put beside it.
    pub fn immediate(&self) -> Option<u32> {
        self.immediate
    }

    /// For a WRITE, how many bytes the peer says it wrote. The message itself is then empty.
    pub fn written(&self) -> Option<usize> {
        self.written
    }

    /// Takes its buffer.
    pub fn into_buffer(self) -> Buffer {
        self.buffer
    }
}

impl Deref for Message {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
