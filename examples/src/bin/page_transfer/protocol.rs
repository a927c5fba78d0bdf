//! What the two ends agree on, and how each waits for the other.

use anyhow::{Result, bail};
use rdma::rights::WriteOnly;
use rdma::{Completion, CompletionQueue, RemoteSlice, net::Peer};
use rdma_examples::{parse, tcp::silence};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

/// How many devices each end uses at once.
pub const RAILS: usize = 2;
pub const MAX_BATCH: usize = 256;
/// Room for an [`Order`] of the largest batch.
pub const MAX_MESSAGE: usize = 4096;

/// The shape of the cache, which is the same at both ends.
#[derive(clap::Args, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cache {
    /// How many pages the cache has
    #[arg(long, default_value_t = 128, value_parser = parse::number::<u32, 2, { 1 << 20 }>)]
    pub pages: u32,
    /// The size of a page in bytes
    #[arg(short = 's', long, value_name = "BYTES", default_value_t = 4096, value_parser = parse::size::<usize, 1, { 1 << 30 }>)]
    pub page_size: usize,
}

/// What the client gives `establish`.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub rail: usize,
    pub cache: Cache,
    /// The client's cache, under the key of this rail's device.
    pub slots: RemoteSlice<WriteOnly>,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// The last WRITE carries `number` as its immediate. On SRD, every one does.
    Transfer { number: u32, moves: Vec<Move> },
    /// The client has finished with this rail.
    Finish,
}

/// One of the server's pages, and its place in the client's cache.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Move {
    pub page: u32,
    pub slot: u32,
}

impl Cache {
    pub fn bytes(self) -> usize {
        self.offset(self.pages)
    }

    pub fn offset(self, page: u32) -> usize {
        page as usize * self.page_size
    }
}

/// What the server's page holds. No byte is 0, which is what a cleared slot holds.
pub fn fill(page: u32, bytes: &mut [u8]) {
    fastrand::Rng::with_seed(page.into()).fill(bytes);
    bytes.iter_mut().for_each(|byte| *byte |= 1);
}

/// The next completion, which must be a success. A receive alone would never notice a dead peer.
pub fn next(cq: &mut CompletionQueue, peer: &Peer, timeout: Duration) -> Result<Completion> {
    const GLANCE: Duration = Duration::from_millis(20);
    let start = Instant::now();
    loop {
        let is_gone = peer.wait_until_gone(Duration::ZERO)?;
        match cq.wait(GLANCE)? {
            Some(completion) => return Ok(completion.outcome().map(|_| completion)?),
            None if is_gone => bail!("the peer has gone"),
            None if start.elapsed() > timeout => return Err(silence(timeout)),
            None => {}
        }
    }
}
