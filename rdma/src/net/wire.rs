//! Frames on a TCP stream that never blocks.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};

use super::MAX_DATA;
use super::frame::{Decoded, Frame};
use crate::types::error::{Error, Result};

pub(crate) const EXCHANGE: &str = "exchange endpoints with the peer";

/// A machine that has vanished sends no FIN, so the kernel asks after it.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(10))
    .with_interval(Duration::from_secs(5))
    .with_retries(3);

#[derive(Debug)]
pub(crate) struct Wire {
    pub stream: Arc<TcpStream>,
    pub peer: SocketAddr,
    /// The start of the next frame, and never more.
    received: Vec<u8>,
}

impl Wire {
    pub fn new(stream: TcpStream, peer: SocketAddr) -> Result<Self> {
        stream
            .set_nonblocking(true)
            .and_then(|()| stream.set_nodelay(true))
            .and_then(|()| SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE))
            .map_err(explain)?;
        Ok(Self {
            stream: Arc::new(stream),
            peer,
            received: Vec::new(),
        })
    }

    /// All that an end ever sends fits in the smallest socket buffer, so this has no need to wait.
    pub fn send(&self, frame: &Frame) -> Result<()> {
        (&*self.stream).write_all(&frame.encode()?).map_err(explain)
    }

    /// Tells the peer why it gets no connection, if it is still there to hear.
    pub fn give_up(&self, mut reason: String) {
        reason.truncate(reason.floor_char_boundary(MAX_DATA));
        let _ = self.send(&Frame::Reject(reason));
    }

    /// The next frame, if all of it has arrived.
    pub fn receive(&mut self) -> Result<Option<Frame>> {
        loop {
            let needed = match Frame::decode(&self.received)? {
                Decoded::Needs(needed) => needed,
                Decoded::Frame(frame) => {
                    self.received.clear();
                    return Ok(Some(frame));
                }
            };
            let mut more = vec![0; needed];
            match (&*self.stream).read(&mut more) {
                Ok(0) => return Err(explain(ErrorKind::UnexpectedEof.into())),
                Ok(count) => self.received.extend(&more[..count]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(explain(error)),
            }
        }
    }
}

fn explain(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            Error::Disconnected {
                operation: EXCHANGE,
            }
        }
        _ => Error::system(EXCHANGE, error),
    }
}
