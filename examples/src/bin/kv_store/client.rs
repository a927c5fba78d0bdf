//! A client whose calls can be dropped at any point.

use anyhow::{Result, anyhow, bail, ensure};
use rdma::rights::{ReadOnly, WriteOnly};
use rdma::tokio::{Connection, cm, connect_timeout};
use rdma::{Buffer, Exposed, SendRequest};
use rdma_examples::tcp::silence;
use std::{net::SocketAddr, time::Duration};

use crate::node::{Node, Pools};
use crate::protocol::{
    Action, GREETING, MAX_SMALL_VALUE, Reply, Request, check_sizes, decode, encode,
};

/// How to reach the server.
#[derive(Clone, Copy)]
pub struct Server<'a> {
    pub addresses: &'a [SocketAddr],
    pub timeout: Duration,
    pub is_cm: bool,
}

pub struct Client {
    server: Connection,
    /// Set from a request's post until its reply. It outlives a dropped call, because the server
    /// may still use the lease, and would lose the connection if that were gone.
    unanswered: Option<Lease>,
    pools: Pools,
    timeout: Duration,
}

/// Memory that the server may reach for the length of one request.
enum Lease {
    None,
    Readable { _value: Exposed<ReadOnly> },
    Writable(Exposed<WriteOnly>),
}

impl Client {
    pub async fn connect(node: &Node, server: Server<'_>) -> Result<Self> {
        let (
            Server {
                addresses,
                timeout,
                is_cm,
            },
            reactor,
        ) = (server, &node.reactor);
        let (server, peer) = if is_cm {
            let options = cm::Options::builder()
                .device(node.port.device())
                .timeout(timeout);
            let outgoing = cm::connect_with(addresses, &options.build()).await?;
            outgoing
                .establish(reactor, node.queues.create()?, GREETING)
                .await?
        } else {
            let outgoing = connect_timeout(addresses, timeout).await?;
            let qp = node.queue_pair(outgoing.peer_addr())?;
            outgoing.establish(reactor, qp, GREETING).await?
        };
        ensure!(
            peer.data().starts_with(GREETING),
            "that is not a kv_store server"
        );
        Ok(Self {
            server,
            unanswered: None,
            pools: node.pools.clone(),
            timeout,
        })
    }

    /// If this is dropped, the key has either its old value or the new one.
    pub async fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        check_sizes(key, value.len()).map_err(|reason| anyhow!(reason))?;
        self.settle().await?;
        let (action, lease) = if value.len() <= MAX_SMALL_VALUE {
            (Action::Put(value.to_vec()), Lease::None)
        } else {
            let mut copy = self.pools.values.take_async().await;
            copy.extend_from_slice(value)?;
            let _value = copy.expose(ReadOnly)?;
            (Action::PutFrom(_value.remote()), Lease::Readable { _value })
        };
        done(self.call(key, action, lease).await?.0)
    }

    pub async fn remove(&mut self, key: &str) -> Result<()> {
        self.settle().await?;
        done(self.call(key, Action::Remove, Lease::None).await?.0)
    }

    pub async fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        check_sizes(key, 0).map_err(|reason| anyhow!(reason))?;
        self.settle().await?;
        let mut answer = self.call(key, Action::Get(None), Lease::None).await?;
        loop {
            answer = match answer {
                (Reply::Missing, _) => return Ok(None),
                (Reply::Value(value), _) => return Ok(Some(value)),
                (Reply::Written(length), Lease::Writable(lease)) => {
                    let mut value = lease.revoke()?;
                    value.set_len(length)?;
                    return Ok(Some(value.to_vec()));
                }
                (Reply::NeedsLease(length), too_small) => {
                    drop(too_small);
                    let lease = self.room_for(length).await?.expose(WriteOnly)?;
                    let action = Action::Get(Some(lease.remote()));
                    self.call(key, action, Lease::Writable(lease)).await?
                }
                (other, _) => return Err(unexpected(other)),
            };
        }
    }

    /// Waits for the reply to a call that was dropped, which frees its lease.
    pub async fn settle(&mut self) -> Result<()> {
        if self.unanswered.is_some() {
            self.reply().await?;
        }
        Ok(())
    }

    async fn room_for(&self, length: usize) -> Result<Buffer> {
        let mut room = self.pools.values.take_async().await;
        room.set_len(length)?;
        Ok(room)
    }

    async fn call(&mut self, key: &str, action: Action, lease: Lease) -> Result<(Reply, Lease)> {
        let key = key.to_owned();
        let message = encode(&Request { key, action })?;
        // If the send fails, so does the wait for the reply.
        drop(self.server.start(SendRequest::new(&message[..])).await?);
        self.unanswered = Some(lease);
        self.reply().await
    }

    async fn reply(&mut self) -> Result<(Reply, Lease)> {
        let message = tokio::time::timeout(self.timeout, self.server.recv()).await;
        let message = message.map_err(|_| silence(self.timeout))??;
        let Some(lease) = self.unanswered.take() else {
            bail!("the server replied to no request");
        };
        Ok((decode(&message)?, lease))
    }
}

/// With a request unanswered, a close would leave the server using a lease that is about to go.
impl Drop for Client {
    fn drop(&mut self) {
        if self.unanswered.is_some() {
            self.server.abort();
        }
    }
}

fn done(reply: Reply) -> Result<()> {
    match reply {
        Reply::Done => Ok(()),
        other => Err(unexpected(other)),
    }
}

fn unexpected(reply: Reply) -> anyhow::Error {
    match reply {
        Reply::Refused(reason) => anyhow!("the server refused: {reason:?}"),
        other => anyhow!("the server's reply does not fit the request: {other:?}"),
    }
}
