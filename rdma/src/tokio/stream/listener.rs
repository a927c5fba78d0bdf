//! Accepting byte streams.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;
use std::{fmt, io};

use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, timeout_at};

use super::resources::Resources;
use super::{RdmaStream, StreamOptions};
use crate::Device;
use crate::connect::Listener;
use crate::tokio::ToSocketAddrs;
use crate::tokio::connecting;
use crate::types::error::{Error, Result};
use crate::types::util::lock;

/// How many clients can be part-way through setting up. Each holds a queue pair and its buffers.
const MOST_HANDSHAKES: usize = 64;
/// How long one of them keeps its place while another client waits for it.
const GRACE: Duration = Duration::from_secs(1);

type Accepting = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Listens for [`RdmaStream`]s, as tokio's `TcpListener` does for TCP. See that type's example.
///
/// A task sets streams up as their clients arrive, so one that is slow, garbled or refused delays
/// nobody and causes no error here. Dropping the listener frees its port, and closes the streams
/// that were not accepted.
pub struct RdmaListener {
    address: SocketAddr,
    streams: tokio::sync::Mutex<mpsc::Receiver<Result<RdmaStream>>>,
    /// What the task runs. It is kept here too, so that a drop frees the port at once.
    accepting: Arc<Mutex<Option<Accepting>>>,
    task: AbortHandle,
}

impl RdmaListener {
    /// Listens at `address` for streams over `device`. Port 0 asks for any free one.
    ///
    /// # Errors
    /// The name does not resolve, the address is in use or not this machine's, or the device
    /// cannot carry a stream.
    pub async fn bind(device: &Device, address: impl ToSocketAddrs) -> io::Result<Self> {
        Self::bind_with(device, address, StreamOptions::default()).await
    }

    /// As [`bind`](Self::bind), with settings of your own.
    ///
    /// # Errors
    /// Also if a setting is out of range.
    pub async fn bind_with(
        device: &Device,
        address: impl ToSocketAddrs,
        options: StreamOptions,
    ) -> io::Result<Self> {
        let (sender, streams) = mpsc::channel(options.backlog()?);
        let resources = Resources::of(device, options.sizes()?)?;
        // A device that cannot carry streams would otherwise refuse each client in silence.
        resources.queue_pair()?;
        let listener = connecting::bind(address, &options.setup(device)).await?;
        let address = listener.local_addr();
        let accepting: Accepting = Box::pin(accept_all(listener, resources, sender));
        let accepting = Arc::new(Mutex::new(Some(accepting)));
        let shared = accepting.clone();
        let task = tokio::spawn(poll_fn(move |context| {
            let mut accepting = lock(&shared);
            if accepting
                .as_mut()
                .is_some_and(|it| it.as_mut().poll(context).is_pending())
            {
                return Poll::Pending;
            }
            *accepting = None;
            Poll::Ready(())
        }));
        Ok(Self {
            address,
            streams: streams.into(),
            accepting,
            task: task.abort_handle(),
        })
    }

    /// Where it listens.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Waits for the next stream, and gives it with its peer's address. Dropping the future loses
    /// none.
    ///
    /// # Errors
    /// The device was removed. No client and no shortage causes an error.
    pub async fn accept(&self) -> io::Result<(RdmaStream, SocketAddr)> {
        let operation = "accept a stream";
        let next = self.streams.lock().await.recv().await;
        let stream = next.unwrap_or(Err(Error::DeviceGone { operation }))?;
        let address = stream.peer_addr();
        Ok((stream, address))
    }
}

async fn accept_all(
    mut listener: Listener,
    resources: Arc<Resources>,
    streams: mpsc::Sender<Result<RdmaStream>>,
) {
    let mut tasks = JoinSet::new();
    // Oldest first, each with the end of its grace.
    let mut handshakes = VecDeque::<(Instant, AbortHandle)>::new();
    loop {
        // A listener whose streams are not accepted leaves further clients waiting, as TCP's does.
        let _ = streams.reserve().await;
        let handshake = match connecting::accept(&mut listener).await {
            Ok(handshake) => handshake,
            Err(error) => return drop(streams.send(Err(error)).await),
        };
        loop {
            while tasks.try_join_next().is_some() {}
            handshakes.retain(|(_, task)| !task.is_finished());
            if handshakes.len() < MOST_HANDSHAKES {
                break;
            }
            if timeout_at(handshakes[0].0, tasks.join_next())
                .await
                .is_err()
            {
                handshakes.pop_front().inspect(|(_, task)| task.abort());
            }
        }
        let (resources, streams) = (resources.clone(), streams.clone());
        let task = tasks.spawn(async move {
            match RdmaStream::establish(handshake, resources).await {
                // Its own task, since a stream that is set up must not be sent away with the slow.
                Ok(stream) => drop(tokio::spawn(async move { streams.send(Ok(stream)).await })),
                Err(error @ Error::DeviceGone { .. }) => drop(streams.send(Err(error)).await),
                // The client has been told.
                Err(_) => {}
            }
        });
        handshakes.push_back((Instant::now() + GRACE, task));
    }
}

impl Drop for RdmaListener {
    fn drop(&mut self) {
        self.task.abort();
        let accepting = lock(&self.accepting).take();
        drop(accepting);
    }
}

impl fmt::Debug for RdmaListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RdmaListener").field(&self.address).finish()
    }
}
