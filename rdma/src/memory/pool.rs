//! Many buffers from one registration.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::Buffer;
use super::buffer::Header;
use super::region::Region;
use crate::types::util::lock;

/// Equal buffers from one registration. They return here when dropped.
///
/// Registering takes a system call; taking from a pool takes a lock. Clones share the buffers.
///
/// ```
/// let pd = rdma::Device::open("sim:mlx5")?.protection_domain()?;
/// let pool = pd.pool(8, 4096)?;
/// let buffer = pool.take().expect("none is in use");
/// assert_eq!(pool.available(), 7);
/// drop(buffer);
/// assert_eq!(pool.available(), 8);
/// # Ok::<(), rdma::Error>(())
/// ```
#[derive(Clone)]
pub struct Pool {
    free: Arc<FreeList>,
    count: usize,
    buffer_capacity: usize,
}

pub(super) struct FreeList {
    #[expect(
        clippy::vec_box,
        reason = "a header keeps its address while its buffer moves"
    )]
    headers: Mutex<Vec<Box<Header>>>,
    #[cfg(feature = "tokio")]
    waiters: super::waiters::Waiters,
}

impl FreeList {
    pub(super) fn put(&self, header: Box<Header>) {
        lock(&self.headers).push(header);
        #[cfg(feature = "tokio")]
        self.waiters.wake_one();
    }
}

impl Pool {
    pub(super) fn new(region: Region, buffer_capacity: usize, stride: usize) -> Self {
        let mut headers: Vec<_> = Header::carve(region, buffer_capacity, stride).collect();
        headers.reverse();
        Self {
            count: headers.len(),
            free: Arc::new(FreeList {
                headers: Mutex::new(headers),
                #[cfg(feature = "tokio")]
                waiters: Default::default(),
            }),
            buffer_capacity,
        }
    }

    /// A buffer of length 0, or `None` if all are in use.
    pub fn take(&self) -> Option<Buffer> {
        let header = lock(&self.free.headers).pop()?;
        Some(Buffer::pooled(header, self.free.clone()))
    }

    /// As [`take`](Self::take), but waits for a buffer to return if all are in use. This needs the
    /// feature `tokio`.
    #[cfg(feature = "tokio")]
    pub async fn take_async(&self) -> Buffer {
        match self.take() {
            Some(buffer) => buffer,
            None => self.free.waiters.wait_for(|| self.take()).await,
        }
    }

    /// How many buffers are not in use.
    pub fn available(&self) -> usize {
        lock(&self.free.headers).len()
    }

    /// How many buffers there are in all.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The capacity of each buffer.
    pub fn buffer_capacity(&self) -> usize {
        self.buffer_capacity
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("count", &self.count)
            .field("available", &self.available())
            .field("buffer_capacity", &self.buffer_capacity)
            .finish()
    }
}
