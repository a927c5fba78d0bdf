//! A peer's memory, as its owner describes it.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use rdma_providers::work::Remote;
use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::types::encoding::{Envelope, serde_by_encoding, write_text};
use crate::types::error::{Error, Result, check_bounds};
use crate::types::rights::{self, Granted, Includes, Rights};

/// A range of a peer's memory that READ, WRITE or atomics can name, as its [`Rights`] allow.
///
/// It is an address, a length and a key, and is valid on one of the peer's protection domains.
/// Once its lease has ended it never works again: the key may be reused, but the address, which is
/// not the memory's real one, is not. Both can be guessed, so a peer connected to a domain can reach
/// everything exposed in it: give peers that must not see each other's memory a domain each.
///
/// ```
/// use rdma::{RemoteSlice, rights::ReadWrite};
///
/// let pd = rdma::Device::open("sim:mlx5")?.protection_domain()?;
/// let exposed = pd.buffer(4096)?.expose(ReadWrite)?;
/// let message = exposed.remote().to_bytes();
///
/// // At the peer:
/// let page = RemoteSlice::<ReadWrite>::from_bytes(&message)?;
/// assert_eq!(page.slice(4000, 96)?.len(), 96);
/// assert!(page.slice(4000, 97).is_err());
/// # Ok::<(), rdma::Error>(())
/// ```
#[doc(alias = "rkey")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RemoteSlice<R: Rights> {
    address: u64,
    length: u64,
    key: u32,
    rights: PhantomData<R>,
}

const ENVELOPE: Envelope = Envelope {
    what: "a remote slice",
    tag: *b"rs",
    version: 1,
};

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Body {
    rights: u8,
    key: U32,
    address: U64,
    length: U64,
}

impl<R: Rights> RemoteSlice<R> {
    /// Describes memory that another library registered. The rights are taken on trust; the peer's
    /// device enforces the real ones.
    ///
    /// # Errors
    /// The range passes the end of the address space.
    pub fn from_parts(address: u64, length: u64, key: u32) -> Result<Self> {
        check_bounds(address, length, u64::MAX)?;
        Ok(Self::new(address, length, key))
    }

    #[inline]
    pub(super) fn new(address: u64, length: u64, key: u32) -> Self {
        Self {
            address,
            length,
            key,
            rights: PhantomData,
        }
    }

    /// The address that the peer's device knows the first byte by.
    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.length as usize
    }

    /// Whether the length is 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// The remote key.
    #[inline]
    pub fn key(&self) -> u32 {
        self.key
    }

    /// The `length` bytes that start at `offset`.
    ///
    /// # Errors
    /// They do not lie within this slice.
    #[inline]
    pub fn slice(&self, offset: usize, length: usize) -> Result<Self> {
        check_bounds(offset as u64, length as u64, self.length)?;
        Ok(Self::new(
            self.address + offset as u64,
            length as u64,
            self.key,
        ))
    }

    /// The same range with fewer rights, for code or a peer that needs no more. The key stays the
    /// same, so this prevents mistakes and is no barrier: the device allows what the owner exposed.
    ///
    /// ```
    /// use rdma::RemoteSlice;
    /// use rdma::rights::{ReadOnly, ReadWrite};
    ///
    /// let pd = rdma::Device::open("sim:mlx5")?.protection_domain()?;
    /// let exposed = pd.buffer(4096)?.expose(ReadWrite)?;
    /// let for_readers: RemoteSlice<ReadOnly> = exposed.remote().narrow();
    /// assert!(RemoteSlice::<ReadWrite>::from_bytes(&for_readers.to_bytes()).is_err());
    /// # Ok::<(), rdma::Error>(())
    /// ```
    #[inline]
    pub fn narrow<Fewer: rights::Remote>(&self) -> RemoteSlice<Fewer>
    where
        R: Includes<Fewer>,
    {
        RemoteSlice::new(self.address, self.length, self.key)
    }

    /// A versioned encoding, which every later release reads. `to_string` gives it as text.
    pub fn to_bytes(&self) -> Vec<u8> {
        let body = Body {
            rights: R::GRANTED.bits(),
            key: self.key.into(),
            address: self.address.into(),
            length: self.length.into(),
        };
        ENVELOPE.seal(body.as_bytes())
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote. `R` may be fewer rights than were granted.
    ///
    /// # Errors
    /// The bytes are not a remote slice, or it lacks one of `R`'s rights.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let body: Body = ENVELOPE.open(bytes)?;
        let lacking = R::GRANTED.difference(Granted::from_bits_truncate(body.rights));
        if let Some((name, _)) = lacking.iter_names().next() {
            return Err(ENVELOPE.malformed(format!("its owner did not grant {name} access")));
        }
        Self::from_parts(body.address.get(), body.length.get(), body.key.get())
            .map_err(|_| ENVELOPE.malformed("it passes the end of the address space"))
    }

    #[inline]
    pub(crate) fn start(&self) -> Remote {
        Remote {
            address: self.address,
            key: self.key,
        }
    }
}

impl<R: Rights> fmt::Display for RemoteSlice<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_text(&self.to_bytes(), f)
    }
}

impl<R: Rights> FromStr for RemoteSlice<R> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_bytes(&ENVELOPE.bytes_of_text(text)?)
    }
}

serde_by_encoding!(RemoteSlice<R: Rights>);
