//! Memory on another device, such as a GPU.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::os::fd::AsFd;
use std::sync::Arc;

use super::attached::Region;
use super::keys::{Keys, not_registered_there};
use super::{Attachable, Registrar, RemoteSlice, Writable};
use crate::memory::Piece;
use crate::memory::domain::ProtectionDomain;
use crate::types::error::{Error, Result, check_bounds};
use crate::types::rights::{Remote, Rights};
use crate::types::util::Sealed;

/// Part of a dma-buf, such as GPU memory. The CPU has no view of it: requests name
/// [attached](crate::QueuePair::attach) ranges, and peers use its [`remote`](Self::remote) slice.
///
/// Its keys last until it is dropped and detached everywhere. Soft-RoCE has no dma-buf support, so
/// this has been checked on the software NIC alone.
///
/// ```no_run
/// # fn exported_by_the_gpu_driver() -> std::os::fd::OwnedFd { unimplemented!() }
/// let pd = rdma::Device::open("mlx5_0")?.protection_domain()?;
/// let cache = pd.memory().dma_buf(exported_by_the_gpu_driver(), 0, 1 << 30, rdma::rights::ReadWrite)?;
/// let for_the_peer = cache.remote();
/// # Ok::<(), rdma::Error>(())
/// ```
pub struct DeviceMemory<R: Rights> {
    keys: Arc<Keys>,
    length: usize,
    rights: PhantomData<R>,
}

impl Registrar {
    /// Registers `length` bytes of a dma-buf, from `offset`. The descriptor may then be closed.
    ///
    /// # Errors
    /// The device lacks dma-buf support, the file is not one or is too short, or the registration
    /// is [`secret`](Self::secret), since the CPU cannot wipe it.
    #[doc(alias = "ibv_reg_dmabuf_mr")]
    pub fn dma_buf<R: Rights>(
        &self,
        file: impl AsFd,
        offset: u64,
        length: usize,
        _rights: R,
    ) -> Result<DeviceMemory<R>> {
        let operation = "register a dma-buf";
        if self.secret {
            return Err(Error::invalid(
                operation,
                "the CPU cannot wipe device memory, so it cannot be `secret`",
            ));
        }
        check_bounds(offset, length as u64, u64::MAX)?;
        let what = self.describe(offset, length, R::GRANTED.access())?;
        let (keys, result) = Keys::register(&self.domains, what, |driver, spec| {
            driver.register_dma_buf(file.as_fd(), offset, spec)
        });
        result.map_err(|error| match error {
            Error::Unsupported { reason, .. } => Error::Unsupported { operation, reason },
            Error::System { error, .. }
                if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EBADF)) =>
            {
                Error::invalid(
                    operation,
                    format!("the file is not a dma-buf with {length} bytes at offset {offset}"),
                )
            }
            other => other,
        })?;
        Ok(DeviceMemory {
            keys: Arc::new(keys),
            length,
            rights: PhantomData,
        })
    }
}

impl<R: Rights> DeviceMemory<R> {
    /// How many bytes it covers.
    #[expect(clippy::len_without_is_empty, reason = "a registration is never empty")]
    pub fn len(&self) -> usize {
        self.length
    }

    /// What to give a peer of the first domain that it was registered in.
    pub fn remote(&self) -> RemoteSlice<R>
    where
        R: Remote,
    {
        self.keys
            .remote(None, self.length)
            .expect("it has a key in each domain")
    }

    /// What to give a peer of `domain`.
    ///
    /// # Errors
    /// It is not registered there.
    pub fn remote_in(&self, domain: &ProtectionDomain) -> Result<RemoteSlice<R>>
    where
        R: Remote,
    {
        self.keys
            .remote(Some(domain), self.length)
            .ok_or_else(not_registered_there)
    }
}

impl<R: Rights> Sealed for DeviceMemory<R> {}
impl<R: Rights> Attachable for DeviceMemory<R> {}
impl<R: Rights> Writable for DeviceMemory<R> {}

impl<R: Rights> Region for DeviceMemory<R> {
    fn attach_in(&self, domain: u64) -> Option<(Piece, Arc<dyn Any + Send + Sync>)> {
        let key = self.keys.find(domain)?;
        Some((
            Piece {
                address: key.address,
                key: key.local,
                length: self.length,
                data: None,
            },
            self.keys.clone(),
        ))
    }
}

impl<R: Rights> fmt::Debug for DeviceMemory<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceMemory")
            .field("len", &self.length)
            .field("rights", &R::GRANTED)
            .finish()
    }
}
