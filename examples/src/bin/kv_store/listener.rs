//! Accepting clients, over TCP or through rdma_cm.

use rdma::tokio::{self as tcp, Connection, cm};
use rdma::{Device, Result};
use std::{net::SocketAddr, time::Duration};

use crate::node::Node;
use crate::protocol::GREETING;

const WRONG_PROGRAM: &str = "this is a kv_store server";

pub enum Listener {
    Tcp(tcp::Listener),
    Cm(cm::Listener),
}

pub enum Incoming {
    Tcp(tcp::Incoming),
    Cm(cm::Incoming),
}

impl Listener {
    /// With a device, it listens through rdma_cm.
    pub async fn bind(at: &[SocketAddr], cm: Option<&Device>, timeout: Duration) -> Result<Self> {
        let Some(device) = cm else {
            let mut listener = tcp::Listener::bind(at).await?;
            listener.set_timeout(timeout);
            return Ok(Self::Tcp(listener));
        };
        let options = cm::Options::builder().device(device).timeout(timeout);
        Ok(Self::Cm(
            cm::Listener::bind_with(at, &options.build()).await?,
        ))
    }

    pub fn local_addr(&self) -> SocketAddr {
        match self {
            Self::Tcp(listener) => listener.local_addr(),
            Self::Cm(listener) => listener.local_addr(),
        }
    }

    /// `None` if the client is some other program, which is turned away.
    pub async fn accept(&mut self) -> Result<Option<Incoming>> {
        let incoming = match self {
            Self::Tcp(listener) => Incoming::Tcp(listener.accept().await?),
            Self::Cm(listener) => Incoming::Cm(listener.accept().await?),
        };
        // rdma_cm pads the data with zeros.
        let _ = match incoming {
            Incoming::Tcp(it) if it.data() != GREETING => it.reject(WRONG_PROGRAM),
            Incoming::Cm(it) if !it.data().starts_with(GREETING) => it.reject(WRONG_PROGRAM),
            incoming => return Ok(Some(incoming)),
        };
        Ok(None)
    }
}

impl Incoming {
    pub fn peer_addr(&self) -> SocketAddr {
        match self {
            Self::Tcp(incoming) => incoming.peer_addr(),
            Self::Cm(incoming) => incoming.peer_addr(),
        }
    }

    /// If the server is full, the client is told so.
    pub async fn establish(self, node: &Node) -> Result<Connection> {
        let (connection, _client) = match self {
            Self::Tcp(incoming) => {
                let qp = node.queue_pair(incoming.peer_addr())?;
                incoming.establish(&node.reactor, qp, GREETING).await?
            }
            Self::Cm(incoming) => {
                let qp = node.queues.create()?;
                incoming.establish(&node.reactor, qp, GREETING).await?
            }
        };
        Ok(connection)
    }
}
