//! Protection domains.

use std::fmt;
use std::sync::{Arc, Mutex};

use rdma_providers::driver::Domain;

use super::iova::Retired;
use crate::device::{Context, Device};
use crate::types::error::Result;
use crate::types::util::next_id;

/// A set of memory and queue pairs that may be used together. Clones are the same domain.
///
/// A peer that is connected to one of its queue pairs can reach everything
/// [exposed](crate::Exposed) in it, so this is the boundary between peers that do not trust each
/// other.
///
/// ```
/// let pd = rdma::Device::open("sim:mlx5")?.protection_domain()?;
/// let message = pd.buffer_from(b"hello")?;
/// let pool = pd.pool(64, 4096)?;
/// # Ok::<(), rdma::Error>(())
/// ```
#[doc(alias = "ibv_pd")]
#[derive(Clone)]
pub struct ProtectionDomain(Arc<Inner>);

struct Inner {
    id: u64,
    domain: Domain,
    device: Device,
    retired: Mutex<Retired>,
}

impl Device {
    /// Creates a protection domain.
    ///
    /// # Errors
    /// The device has none left, or is gone.
    #[doc(alias = "ibv_alloc_pd")]
    pub fn protection_domain(&self) -> Result<ProtectionDomain> {
        let context = self.context();
        let domain = context
            .driver
            .create_domain()
            .map_err(|error| context.explain("create a protection domain", error))?;
        Ok(ProtectionDomain(Arc::new(Inner {
            id: next_id(),
            domain,
            device: self.clone(),
            retired: Mutex::default(),
        })))
    }
}

impl ProtectionDomain {
    /// The device that it is on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    pub(crate) fn domain(&self) -> &Domain {
        &self.0.domain
    }

    pub(super) fn retired(&self) -> &Mutex<Retired> {
        &self.0.retired
    }

    /// The kernel drivers of siw and VMware's PVRDMA ignore an iova, and use the real address.
    pub(super) fn takes_iova(&self) -> bool {
        let driver = self.context().info.driver();
        !matches!(driver, "siw" | "vmw_pvrdma")
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        self.0.device.context()
    }
}

impl PartialEq for ProtectionDomain {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for ProtectionDomain {}

impl fmt::Debug for ProtectionDomain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProtectionDomain")
            .field("id", &self.id())
            .field("device", self.device())
            .finish()
    }
}
