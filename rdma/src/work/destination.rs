//! Where datagrams go.

use std::fmt;
use std::marker::PhantomData;

use rdma_providers::Error as ProviderError;
use rdma_providers::work::{self, AddressVector};

use crate::device::address::{LocalAddress, Origin, PortAddress, RemotePort};
use crate::memory::domain::ProtectionDomain;
use crate::types::error::{Error, Result, check_number, check_range};
use crate::types::mtu::{Mtu, PathMtu};
use crate::types::transport::{Addressed, Srd, Ud};

/// A resolved route to a port, which any number of [`Destination`]s on that port can share.
///
/// ```
/// let device = rdma::Device::open("sim:mlx5")?;
/// let (pd, local) = (device.protection_domain()?, device.port(1)?.address()?);
/// let handle = pd.address_handle(&local, local.port_address())?;
/// let destination = handle.destination(17, 0x1111_1111)?;
/// # Ok::<(), rdma::Error>(())
/// ```
#[doc(alias = "ibv_ah")]
#[derive(Clone)]
pub struct AddressHandle {
    vector: AddressVector,
    domain: u64,
    address: PortAddress,
    is_efa: bool,
}

/// A UD or SRD queue pair to send to. It can be dropped as soon as a request that names it is posted.
///
/// It comes from [`destination`](crate::QueuePair::destination),
/// [`reply_to`](crate::QueuePair::reply_to) or an [`AddressHandle`].
///
/// ```
/// # use rdma::{*, state::Rts, transport::Ud};
/// fn greet(qp: &mut QueuePair<Ud, Rts>, peer: &Endpoint<Ud>) -> Result<()> {
///     let destination = qp.destination(peer)?;
///     Ok(qp.post(SendRequest::new(b"hello").to(&destination))?)
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Destination<T: Addressed = Ud> {
    handle: AddressHandle,
    number: u32,
    q_key: u32,
    /// The peer's MTU, where it is known.
    max_length: u32,
    transport: PhantomData<T>,
}

impl ProtectionDomain {
    /// Resolves the route from `local` to `peer`. On RoCE this may block for a second. On
    /// InfiniBand, datagrams have a global route header if `peer` has a GID.
    ///
    /// # Errors
    /// The peer cannot be reached, or the device has no datagrams.
    #[doc(alias = "ibv_create_ah")]
    pub fn address_handle<M: Mtu>(
        &self,
        local: &LocalAddress<M>,
        peer: PortAddress,
    ) -> Result<AddressHandle> {
        let peer = RemotePort {
            needs_grh: true,
            ..RemotePort::at(peer)
        };
        AddressHandle::new(self, &local.origin, peer)
    }
}

impl AddressHandle {
    pub(crate) fn new(pd: &ProtectionDomain, origin: &Origin, peer: RemotePort) -> Result<Self> {
        let (operation, context) = ("create an address handle", pd.context());
        context.check_owns(operation, "local address", origin.port.device.context())?;
        let route = origin.datagram_route(peer)?;
        let explain = |error| {
            let unresolved = match error {
                ProviderError::Kernel(errno) => Error::unresolved(&route, errno),
                _ => None,
            };
            unresolved.unwrap_or_else(|| context.explain(operation, error))
        };
        let vector = context.driver.create_address(pd.domain(), &route);
        Ok(Self {
            vector: vector.map_err(explain)?,
            domain: pd.id(),
            address: peer.address,
            is_efa: origin.is_efa,
        })
    }

    /// The port that it leads to.
    pub fn address(&self) -> PortAddress {
        self.address
    }

    /// The queue pair of this number on that port. It drops datagrams that lack its Q_Key.
    ///
    /// # Errors
    /// The number has more than 24 bits, or on EFA 16.
    pub fn destination(&self, number: u32, q_key: u32) -> Result<Destination> {
        self.clone().into_destination(number, q_key)
    }

    /// As [`destination`](Self::destination), for an SRD queue pair.
    ///
    /// # Errors
    /// The number has more than 16 bits.
    pub fn srd_destination(&self, number: u32, q_key: u32) -> Result<Destination<Srd>> {
        self.clone().into_destination(number, q_key)
    }

    pub(crate) fn into_destination<T: Addressed>(
        self,
        number: u32,
        q_key: u32,
    ) -> Result<Destination<T>> {
        match self.is_efa {
            true => check_range("an EFA queue-pair number", number, 0, u16::MAX.into()),
            false => check_number(number),
        }?;
        Ok(Destination {
            handle: self,
            number,
            q_key,
            max_length: u32::MAX,
            transport: PhantomData,
        })
    }
}

impl<T: Addressed> Destination<T> {
    /// Its port.
    pub fn address(&self) -> PortAddress {
        self.handle.address
    }

    /// Its queue-pair number.
    #[doc(alias = "remote_qpn")]
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The Q_Key that datagrams to it carry.
    #[doc(alias = "remote_qkey")]
    pub fn q_key(&self) -> u32 {
        self.q_key
    }

    pub(crate) fn limited_to(self, mtu: PathMtu) -> Self {
        Self {
            max_length: mtu.bytes(),
            ..self
        }
    }

    #[inline(always)]
    pub(crate) fn max_length(&self) -> usize {
        self.max_length as usize
    }

    #[inline(always)]
    pub(crate) fn domain(&self) -> u64 {
        self.handle.domain
    }

    #[inline(always)]
    pub(crate) fn for_ring(&self) -> work::Destination<'_> {
        work::Destination {
            vector: &self.handle.vector,
            queue_pair: self.number,
            q_key: self.q_key,
        }
    }
}

impl fmt::Debug for AddressHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AddressHandle").field(&self.address).finish()
    }
}
