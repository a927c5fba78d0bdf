//! The TCP stream whose end tells the peer that a connection is over.

use std::net::{Shutdown, TcpStream};
use std::sync::Arc;

/// Dropping it hangs up, whoever else still watches the stream.
pub(crate) struct Lifeline {
    pub stream: Arc<TcpStream>,
    process: u32,
}

impl Lifeline {
    pub fn new(stream: Arc<TcpStream>) -> Self {
        let process = std::process::id();
        Self { stream, process }
    }
}

impl Drop for Lifeline {
    fn drop(&mut self) {
        // A forked child shares the socket, and must not hang up for its parent.
        if self.process == std::process::id() {
            // It fails only if the peer has already gone.
            let _ = self.stream.shutdown(Shutdown::Write);
        }
    }
}
