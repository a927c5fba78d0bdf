//! Frames on a TCP stream that never blocks.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use super::MAX_DATA;
use super::frame::{Decoded, Frame};
use crate::connect::ESTABLISH;
use crate::lifeline::Stream;
use crate::types::error::{Error, Result};

#[derive(Debug)]
pub(super) struct Wire {
    pub stream: Arc<Stream>,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    /// The start of the next frame, and never more.
    received: Vec<u8>,
}

impl Wire {
    pub fn new(socket: TcpStream, peer: SocketAddr) -> Result<Self> {
        Ok(Self {
            local: socket.local_addr().map_err(explain)?,
            stream: Arc::new(Stream::new(socket).map_err(explain)?),
            peer,
            received: Vec::new(),
        })
    }

    pub fn send(&self, frame: &Frame) -> Result<()> {
        self.stream.write(&frame.encode()?).map_err(explain)
    }

    /// Tells the peer why it gets no connection, if it is still there to hear.
    pub fn give_up(&self, reason: &str) {
        if !self.stream.is_inherited() {
            let reason = &reason[..reason.floor_char_boundary(MAX_DATA)];
            let _ = self.send(&Frame::Reject(reason.to_owned()));
        }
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
            match self.stream.read(&mut more) {
                Ok(0) => return Err(explain(ErrorKind::UnexpectedEof.into())),
                Ok(count) => self.received.extend(&more[..count]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(explain(error)),
            }
        }
    }
}

fn explain(error: io::Error) -> Error {
    let operation = ESTABLISH;
    match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            Error::Disconnected { operation }
        }
        ErrorKind::TimedOut | ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable => {
            Error::Unreachable {
                reason: format!("its machine has stopped answering on TCP: {error}"),
            }
        }
        _ => Error::system(operation, error),
    }
}
