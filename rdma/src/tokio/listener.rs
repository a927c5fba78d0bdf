//! Waiting for clients.

use std::net::SocketAddr;
use std::time::Duration;

use super::Incoming;
use super::address::{ToSocketAddrs, resolve};
use super::readiness::Readiness;
use crate::net::Lobby;
use crate::types::error::Result;

/// The async form of [`net::Listener`](crate::net::Listener), with the same limits. See the [module](super)'s example.
#[derive(Debug)]
pub struct Listener {
    ready: Readiness,
    lobby: Lobby,
}

impl Listener {
    /// Listens at `address`. Port 0 asks for any free one.
    ///
    /// # Errors
    /// The name does not resolve, or the address is in use or not this machine's.
    pub async fn bind(address: impl ToSocketAddrs) -> Result<Self> {
        let lobby = Lobby::bind(&resolve(address).await?)?;
        let ready = Readiness::of(&lobby)?;
        Ok(Self { ready, lobby })
    }

    /// Where it listens.
    pub fn local_addr(&self) -> SocketAddr {
        self.lobby.address
    }

    /// Sets how long a client has to make its request, and again to confirm the connection. The
    /// default is 10 seconds.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.lobby.timeout = timeout;
    }

    /// Waits for the next request. Dropping the future loses none.
    ///
    /// # Errors
    /// The process is out of descriptors or memory. The listener can be used again.
    pub async fn accept(&mut self) -> Result<Incoming> {
        tokio::task::coop::consume_budget().await;
        loop {
            if let Some(request) = self.lobby.advance()? {
                return Ok(Incoming(request));
            }
            let patience = self.lobby.patience();
            if let Ok(ready) = tokio::time::timeout(patience, self.ready.changed()).await {
                ready?;
            }
        }
    }
}
