//! Registered bytes with one owner.
#![allow(unsafe_code)]

use std::fmt;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use rdma_providers::work::{Segment, is_one_segment};
use rdma_sys::dma;
use zeroize::Zeroize;

use super::pool::FreeList;
use super::region::Region;
use super::storage::Stored;
use crate::types::error::{Refused, Result, check_bounds};

/// Registered bytes that have one owner: you, or the queue that they are posted on.
///
/// Like a `Vec<u8>` that never grows, it has a length and a capacity, and dereferences to its
/// first `len` bytes. A send transmits those; a receive or a READ fills from the start, up to the
/// capacity, and sets the length. Posting moves the buffer, and its completion gives it back.
///
/// ```
/// let pd = rdma::Device::open("sim:mlx5")?.protection_domain()?;
/// let mut buffer = pd.buffer(4096)?;
/// buffer.clear();
/// buffer.extend_from_slice(b"hello")?;
/// assert_eq!((&buffer[..], buffer.capacity()), (&b"hello"[..], 4096));
/// # Ok::<(), rdma::Error>(())
/// ```
#[doc(alias = "ibv_mr")]
pub struct Buffer {
    /// One pointer, so that a buffer travels in a register.
    header: ManuallyDrop<Box<Header>>,
}

pub(super) struct Header {
    /// Of the last protection domain that it was posted in. It is 0 for none, and unless the whole
    /// capacity makes one segment, which spares each receive a check.
    domain: u64,
    key: u32,
    /// What the device calls `data`.
    address: u64,
    data: NonNull<u8>,
    length: usize,
    capacity: usize,
    /// The rest of a scatter/gather list.
    next: Option<Buffer>,
    region: Arc<Region>,
    /// Where it goes when dropped. Unset while it is there, or the pool would keep itself alive.
    pool: Option<Arc<FreeList>>,
}

// SAFETY: a header is the only way to its bytes, so it is as a `Box<[u8]>` is.
unsafe impl Send for Header {}
// SAFETY: as above.
unsafe impl Sync for Header {}

impl Header {
    /// Cuts a region into as many pieces of `capacity` bytes as fit, `stride` bytes apart.
    pub(super) fn carve(
        region: Region,
        capacity: usize,
        stride: usize,
    ) -> impl Iterator<Item = Box<Self>> {
        assert!(0 < capacity && capacity <= stride && capacity <= region.storage.capacity());
        let last = region.storage.capacity() - capacity;
        let region = Arc::new(region);
        (0..=last).step_by(stride).map(move |offset| {
            let (domain, key) = region.keys.first();
            Box::new(Self {
                domain: if is_one_segment(capacity) { domain } else { 0 },
                key,
                address: region.address + offset as u64,
                // SAFETY: `offset + capacity` is within the storage. The pieces do not overlap,
                // and the region was given up, so no others are ever cut from it.
                data: unsafe { region.storage.data().add(offset) },
                length: 0,
                capacity,
                next: None,
                region: region.clone(),
                pool: None,
            })
        })
    }
}

impl Buffer {
    /// A buffer that is a whole region, which must not be empty.
    pub(super) fn whole(region: Region, length: usize) -> Self {
        let capacity = region.storage.capacity();
        let mut header = Header::carve(region, capacity, capacity)
            .next()
            .expect("one piece fits");
        header.length = length.min(capacity);
        Self {
            header: ManuallyDrop::new(header),
        }
    }

    pub(super) fn pooled(mut header: Box<Header>, pool: Arc<FreeList>) -> Self {
        header.length = 0;
        header.pool = Some(pool);
        Self {
            header: ManuallyDrop::new(header),
        }
    }

    /// How many bytes it holds.
    #[inline]
    pub fn len(&self) -> usize {
        self.header.length
    }

    /// Whether the length is 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The most bytes that it can hold.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.header.capacity
    }

    /// Sets the length without touching the bytes. Those that come into view are zeros, or what
    /// the buffer last held there; a pool's buffer may have held another peer's message.
    ///
    /// # Errors
    /// `length` is above the capacity.
    #[inline]
    pub fn set_len(&mut self, length: usize) -> Result<()> {
        check_bounds(0, length as u64, self.capacity() as u64)?;
        self.header.length = length;
        Ok(())
    }

    /// Sets the length to 0.
    #[inline]
    pub fn clear(&mut self) {
        self.header.length = 0;
    }

    /// Appends `bytes`.
    ///
    /// # Errors
    /// They do not all fit. The buffer is then unchanged.
    #[inline]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) -> Result<()> {
        let start = self.len();
        check_bounds(start as u64, bytes.len() as u64, self.capacity() as u64)?;
        self.header.length += bytes.len();
        self[start..].copy_from_slice(bytes);
        Ok(())
    }

    /// Deregisters the memory and gives it back. There is no copy if it was registered from a
    /// `Vec` or a `Box`. A secret registration's bytes are then yours to wipe.
    ///
    /// # Errors
    /// The kernel refused to deregister it.
    #[doc(alias = "ibv_dereg_mr")]
    pub fn into_vec(mut self) -> Result<Vec<u8>, Refused<Self>> {
        let header = &mut **self.header;
        let whole = header.pool.is_none() && header.region.storage.is_vec();
        let Some(region) = Arc::get_mut(&mut header.region).filter(|_| whole) else {
            return Ok(self.to_vec());
        };
        header.domain = 0;
        if let Err(error) = region.keys.withdraw() {
            return Err(Refused::new(error, self));
        }
        let mut this = ManuallyDrop::new(self);
        // SAFETY: `this` is never used or dropped again.
        let header = unsafe { ManuallyDrop::take(&mut this.header) };
        let storage =
            Arc::into_inner(header.region).and_then(|region| Arc::into_inner(region.storage));
        Ok(Vec::from_storage(
            storage.expect("the last key is withdrawn"),
            header.length,
        ))
    }

    /// Gives up its bytes for ever, and keeps its registration alive. What is left has no capacity.
    pub(super) fn emptied(mut self) -> Self {
        std::mem::forget(self.header.region.clone());
        (self.header.length, self.header.capacity, self.header.pool) = (0, 0, None);
        self.header.domain = 0;
        self
    }

    pub(super) fn region(&self) -> &Region {
        &self.header.region
    }

    #[inline]
    pub(crate) fn data(&self) -> NonNull<u8> {
        self.header.data
    }

    #[inline]
    pub(crate) fn address(&self) -> u64 {
        self.header.address
    }

    #[inline]
    pub(super) fn next(&self) -> Option<&Self> {
        self.header.next.as_ref()
    }

    #[inline]
    pub(super) fn next_mut(&mut self) -> &mut Option<Self> {
        &mut self.header.next
    }

    /// Whether the key at hand is for `domain`, and the whole capacity makes one segment.
    #[inline]
    pub(crate) fn is_keyed_for(&self, domain: u64) -> bool {
        self.header.domain == domain
    }

    /// Puts `domain`'s key at hand, if it has one.
    pub(crate) fn key_for(&mut self, domain: u64) -> bool {
        if !self.is_keyed_for(domain) {
            let Some(key) = self.region().keys.find(domain) else {
                return false;
            };
            self.header.key = key.local;
            self.header.domain = if is_one_segment(self.capacity()) {
                domain
            } else {
                0
            };
        }
        true
    }

    /// Its first `length` bytes, under the key at hand.
    #[inline]
    pub(crate) fn segment(&self, length: u32) -> Segment {
        Segment {
            address: self.header.address,
            length,
            key: self.header.key,
        }
    }

    /// Sets the length to as much of `length` as fits, and returns that.
    #[inline]
    pub(crate) fn fill(&mut self, length: usize) -> usize {
        self.header.length = length.min(self.header.capacity);
        self.header.length
    }

    /// Copies its `len` bytes from a ring.
    ///
    /// # Safety
    /// That many bytes are readable at `source`.
    #[inline(always)]
    pub(crate) unsafe fn copy_from_ring(&mut self, source: NonNull<u8>) {
        // SAFETY: the caller vouches for the source; the destination is ours.
        unsafe {
            dma::copy(
                self.header.data.as_ptr(),
                source.as_ptr(),
                self.header.length,
            )
        }
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this is the header's last use.
        release(unsafe { ManuallyDrop::take(&mut self.header) });
    }
}

/// Takes the header by value so that a buffer's address is never taken, which would force it out
/// of its register.
#[inline(never)]
fn release(mut header: Box<Header>) {
    // A loop, so that a long list does not recurse.
    let mut rest = header.next.take();
    while let Some(mut buffer) = rest {
        rest = buffer.header.next.take();
    }
    if let Some(pool) = header.pool.take() {
        if header.region.storage.secret {
            // SAFETY: the bytes are this header's alone, and it is not posted.
            unsafe { std::slice::from_raw_parts_mut(header.data.as_ptr(), header.capacity) }
                .zeroize();
        }
        pool.put(header);
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the whole capacity is initialised. The region has no remote rights, and whoever
        // holds a posted or exposed buffer makes no slice of it, so the device is not writing.
        unsafe { std::slice::from_raw_parts(self.header.data.as_ptr(), self.header.length) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.header.data.as_ptr(), self.header.length) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

/// Appends, up to the capacity.
impl io::Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let fitting = bytes.len().min(self.capacity() - self.len());
        self.extend_from_slice(&bytes[..fitting])
            .map_err(io::Error::other)?;
        Ok(fitting)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer")
            .field("len", &self.len())
            .field("capacity", &self.capacity())
            .finish()
    }
}
