//! A request that was refused.

use crate::memory::{Buffer, Buffers};
use crate::types::error::{Error, PostErrorKind};

/// A request that was not posted, with its buffers. Nothing reached the device, and the queue is
/// as it was.
///
/// ```
/// use rdma::{Buffer, PostError, PostErrorKind};
///
/// /// A full queue is worth another try after polling; the other refusals are not.
/// fn retry(error: PostError) -> Result<Option<Buffer>, PostError> {
///     match error.kind() {
///         PostErrorKind::QueueFull { .. } => Ok(error.into_buffer()),
///         _ => Err(error),
///     }
/// }
/// ```
#[derive(Debug, thiserror::Error)]
#[error("cannot post the request: {kind}")]
pub struct PostError {
    kind: PostErrorKind,
    token: u64,
    posted: usize,
    buffers: Buffers,
}

impl From<PostError> for Error {
    fn from(error: PostError) -> Self {
        Self::NotPosted { kind: error.kind() }
    }
}

impl PostError {
    pub(crate) fn new(kind: PostErrorKind, token: u64, buffers: Buffers) -> Self {
        Self {
            kind,
            token,
            posted: 0,
            buffers,
        }
    }

    #[inline]
    pub(crate) fn after(mut self, posted: usize) -> Self {
        self.posted = posted;
        self
    }

    /// Why it was refused.
    pub fn kind(&self) -> PostErrorKind {
        self.kind
    }

    /// The request's token.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// How many requests of the same batch were accepted before it. They will complete as usual.
    pub fn posted(&self) -> usize {
        self.posted
    }

    /// Takes the request's buffers.
    pub fn into_buffers(self) -> Buffers {
        self.buffers
    }

    /// Takes the request's first buffer, and drops any others.
    pub fn into_buffer(self) -> Option<Buffer> {
        self.buffers.into_first()
    }
}
