//! The server: a task for each connection, and one map.

use anyhow::{Context, Result};
use rdma::tokio::Connection;
use rdma::{Error, WriteRequest};
use rdma_examples::output::note;
use std::{collections::HashMap, sync::Arc, time::Duration};
use tokio::{sync::Mutex, task::JoinSet, time::timeout};

use crate::listener::{Incoming, Listener};
use crate::node::Node;
use crate::protocol::{Action, MAX_SMALL_VALUE, Reply, Request, check_sizes, decode, encode};

pub const MAX_CONNECTIONS: u32 = 4096;
const MAX_STORED_BYTES: usize = 256 << 20;
/// Roughly what an entry costs beside its value, so that empty ones are not free.
const ENTRY_BYTES: usize = 128;

pub struct Server {
    node: Node,
    store: Mutex<Store>,
    timeout: Duration,
}

#[derive(Default)]
struct Store {
    values: HashMap<String, Arc<[u8]>>,
    bytes: usize,
}

impl Store {
    fn put(&mut self, key: String, value: &[u8]) -> Reply {
        if self.bytes + ENTRY_BYTES + value.len() > MAX_STORED_BYTES {
            return Reply::Refused(format!("the store is full at {MAX_STORED_BYTES} bytes"));
        }
        self.remove(&key);
        self.bytes += ENTRY_BYTES + value.len();
        self.values.insert(key, value.into());
        Reply::Done
    }

    fn remove(&mut self, key: &str) -> Reply {
        self.bytes -= self
            .values
            .remove(key)
            .map_or(0, |old| ENTRY_BYTES + old.len());
        Reply::Done
    }
}

/// Serves for ever, or until `clients` have come and gone.
pub async fn serve(
    node: Node,
    mut listener: Listener,
    timeout: Duration,
    clients: Option<u32>,
) -> Result<()> {
    let store = Mutex::default();
    let server = Arc::new(Server {
        node,
        store,
        timeout,
    });
    let (mut tasks, mut accepted) = (JoinSet::new(), 0_u64);
    while clients.is_none_or(|clients| accepted < clients.into()) {
        if let Some(incoming) = listener.accept().await? {
            accepted += 1;
            tasks.spawn(server.clone().serve_client(incoming));
        }
        while tasks.try_join_next().is_some() {}
    }
    tasks.join_all().await;
    Ok(())
}

impl Server {
    /// Whatever one client does ends its own connection at most.
    async fn serve_client(self: Arc<Self>, incoming: Incoming) {
        let peer = incoming.peer_addr();
        if let Err(error) = self.converse(incoming).await {
            note(format_args!("{peer}: {error:#}"));
        }
    }

    async fn converse(&self, incoming: Incoming) -> Result<()> {
        let client = incoming.establish(&self.node).await?;
        let end = loop {
            let request = match client.recv().await {
                Ok(message) => decode(&message)?,
                Err(error) => break error,
            };
            // A client that never takes its reply must not keep buffers for ever.
            let answered = timeout(self.timeout, self.answer(&client, request)).await;
            let answered = answered.inspect_err(|_| client.abort());
            if let Err(error) = answered.context("its request timed out")? {
                break error.downcast()?;
            }
        };
        match end {
            // A client may leave at any moment.
            Error::Disconnected { .. } | Error::ConnectionLost { .. } => Ok(()),
            end => Err(end.into()),
        }
    }

    async fn answer(&self, client: &Connection, request: Request) -> Result<()> {
        let reply = self.carry_out(client, request).await?;
        let message = encode(&reply)?;
        client.send(&message[..]).await.map_err(Error::from)?;
        Ok(())
    }

    async fn carry_out(&self, client: &Connection, request: Request) -> rdma::Result<Reply> {
        let Request { key, action } = request;
        let length = match &action {
            Action::PutFrom(lease) => lease.len(),
            _ => 0,
        };
        if let Err(reason) = check_sizes(&key, length) {
            return Ok(Reply::Refused(reason));
        }
        let pools = &self.node.pools;
        Ok(match action {
            Action::Put(value) => self.store.lock().await.put(key, &value),
            Action::PutFrom(lease) => {
                let value = client.read(pools.value(length).await, lease).await?;
                self.store.lock().await.put(key, &value)
            }
            Action::Remove => self.store.lock().await.remove(&key),
            Action::Get(lease) => {
                let Some(value) = self.store.lock().await.values.get(&key).cloned() else {
                    return Ok(Reply::Missing);
                };
                match lease.filter(|lease| lease.len() >= value.len()) {
                    _ if value.len() <= MAX_SMALL_VALUE => Reply::Value(value.to_vec()),
                    None => Reply::NeedsLease(value.len()),
                    Some(lease) => {
                        let mut copy = pools.value(value.len()).await;
                        copy.extend_from_slice(&value)?;
                        // The reply follows it on the same queue, so there is no need to wait.
                        drop(client.start(WriteRequest::new(copy, lease)).await?);
                        Reply::Written(value.len())
                    }
                }
            }
        })
    }
}
