//! Lists of buffers, linked through their headers.

use std::fmt;

use super::Buffer;

/// Zero or more buffers, in order, with no allocation: a scatter/gather list on the way in, and
/// what a completion hands back.
///
/// ```
/// let pd = rdma::Device::open("sim:mlx5")?.protection_domain()?;
/// let message = rdma::Buffers::from([pd.buffer_from(b"head")?, pd.buffer_from(b"body")?]);
/// assert_eq!(message.total_len(), 8);
/// let parts: Vec<rdma::Buffer> = message.into_iter().collect();
/// assert_eq!(&parts[0][..], b"head");
/// # Ok::<(), rdma::Error>(())
/// ```
#[doc(alias = "ibv_sge")]
#[derive(Default)]
pub struct Buffers {
    first: Option<Buffer>,
}

impl Buffers {
    /// An empty list.
    #[inline]
    pub const fn new() -> Self {
        Self { first: None }
    }

    /// Whether it has no buffers.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    /// How many buffers it has, in time that grows with the list.
    pub fn len(&self) -> usize {
        self.iter().count()
    }

    /// The sum of the buffers' lengths.
    pub fn total_len(&self) -> usize {
        self.iter().map(Buffer::len).sum()
    }

    /// Appends a buffer, in time that grows with the list.
    pub fn push(&mut self, buffer: Buffer) {
        self.append(buffer.into());
    }

    /// Takes the first buffer.
    #[inline]
    pub fn pop_front(&mut self) -> Option<Buffer> {
        let mut first = self.first.take()?;
        self.first = first.next_mut().take();
        Some(first)
    }

    /// Looks at each buffer.
    pub fn iter(&self) -> impl Iterator<Item = &Buffer> + use<'_> {
        std::iter::successors(self.first.as_ref(), |buffer| buffer.next())
    }

    #[inline]
    pub(crate) fn append(&mut self, mut other: Self) {
        *self.end() = other.first.take();
    }

    #[inline]
    fn end(&mut self) -> &mut Option<Buffer> {
        let mut link = &mut self.first;
        while let Some(buffer) = link {
            link = buffer.next_mut();
        }
        link
    }

    /// Drops any others.
    #[inline(always)]
    pub(crate) fn into_first(self) -> Option<Buffer> {
        #[cold]
        #[inline(never)]
        fn alone(mut first: Buffer) -> Buffer {
            *first.next_mut() = None;
            first
        }
        self.first.map(|first| {
            if first.next().is_some() {
                alone(first)
            } else {
                first
            }
        })
    }

    /// Its buffer, if it has exactly one.
    #[inline]
    pub(crate) fn only(&self) -> Option<&Buffer> {
        self.first.as_ref().filter(|first| first.next().is_none())
    }

    #[inline]
    pub(crate) fn first_mut(&mut self) -> Option<&mut Buffer> {
        self.first.as_mut()
    }

    /// Visits each buffer in place. Not public, since swapping one out would take its successors.
    pub(crate) fn try_each<E>(
        &mut self,
        mut visit: impl FnMut(&mut Buffer) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut link = &mut self.first;
        while let Some(buffer) = link {
            visit(buffer)?;
            link = buffer.next_mut();
        }
        Ok(())
    }

    pub(crate) fn each(&mut self, mut visit: impl FnMut(&mut Buffer)) {
        let Ok(()) = self.try_each(|buffer| {
            visit(buffer);
            Ok::<(), std::convert::Infallible>(())
        });
    }

    /// Sets the lengths as a message of `length` bytes leaves them.
    #[inline]
    pub(crate) fn fill(&mut self, mut length: usize) {
        self.each(|buffer| length -= buffer.fill(length));
    }
}

impl IntoIterator for Buffers {
    type Item = Buffer;
    type IntoIter = BuffersIntoIter;

    #[inline]
    fn into_iter(self) -> BuffersIntoIter {
        BuffersIntoIter(self)
    }
}

/// Takes [`Buffers`] apart, from the first.
#[derive(Debug)]
pub struct BuffersIntoIter(Buffers);

impl Iterator for BuffersIntoIter {
    type Item = Buffer;

    #[inline]
    fn next(&mut self) -> Option<Buffer> {
        self.0.pop_front()
    }
}

impl From<Buffer> for Buffers {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self {
            first: Some(buffer),
        }
    }
}

impl<const N: usize> From<[Buffer; N]> for Buffers {
    fn from(buffers: [Buffer; N]) -> Self {
        buffers.into_iter().collect()
    }
}

impl Extend<Buffer> for Buffers {
    fn extend<I: IntoIterator<Item = Buffer>>(&mut self, buffers: I) {
        let mut end = self.end();
        for buffer in buffers {
            end = end.insert(buffer).next_mut();
        }
    }
}

impl FromIterator<Buffer> for Buffers {
    fn from_iter<I: IntoIterator<Item = Buffer>>(buffers: I) -> Self {
        let mut list = Self::new();
        list.extend(buffers);
        list
    }
}

impl fmt::Debug for Buffers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
