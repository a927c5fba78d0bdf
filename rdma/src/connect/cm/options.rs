//! A program's choices for rdma_cm, and the addresses that can never work.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rdma_sys::cm::Id;
use typed_builder::TypedBuilder;

use super::errors::cannot_open;
use super::trailer;
use crate::connect::{CONNECT, DEFAULT_TIMEOUT, Introduction, LISTEN, no_address};
use crate::device::Device;
use crate::types::error::{Error, Result};
use crate::types::settings::settings;

/// How to listen or connect through rdma_cm.
///
/// Its builder has these setters, all optional:
///
/// - `device(&Device)`: the device that connections must use. A client whose route leaves by
///   another fails, and a listener rejects those who arrive by another. For a device of a
///   [`Fabric`](crate::sim::Fabric), this also says which node the program is on, and the fabric
///   stands in for the kernel. By default the address decides.
/// - `source(IpAddr)`: the address that a client sends from, as with `rping -I`. By default the
///   routing table decides. A listener ignores it.
/// - `timeout(Duration)`: how long to wait for each answer. The default is 10 seconds, and
///   `Duration::MAX` is for ever, but the kernel stops asking a silent peer after a minute or more.
/// - `foreign_peer(bool)`: the peer is not this library, so all of the private data is the user's.
///   Otherwise an async connection keeps the last 24 bytes for its flow control. The default,
///   `false`, also works with a foreign peer that ignores those bytes.
///
/// ```
/// let source = "192.0.2.7".parse()?;
/// let options = rdma::cm::Options::builder().source(source).foreign_peer(true).build();
/// # Ok::<(), std::net::AddrParseError>(())
/// ```
#[derive(Clone, Debug, TypedBuilder)]
#[non_exhaustive]
pub struct Options {
    #[builder(default, setter(transform = |device: &Device| Some(device.clone())))]
    pub(crate) device: Option<Device>,
    #[builder(default, setter(strip_option))]
    pub(crate) source: Option<IpAddr>,
    #[builder(default = DEFAULT_TIMEOUT)]
    pub(crate) timeout: Duration,
    #[builder(default)]
    pub(crate) foreign_peer: bool,
}

settings!(Options {
    with_timeout => timeout: Duration,
    with_foreign_peer => foreign_peer: bool,
});

impl Options {
    /// The same, with another `device`.
    #[must_use]
    pub fn with_device(self, device: &Device) -> Self {
        let device = Some(device.clone());
        Self { device, ..self }
    }

    /// The same, with another `source`.
    #[must_use]
    pub fn with_source(self, source: IpAddr) -> Self {
        let source = Some(source);
        Self { source, ..self }
    }

    pub(super) fn new_id(&self, operation: &'static str) -> Result<Id> {
        #[cfg(feature = "sim")]
        if let Some(node) = self
            .device
            .as_ref()
            .and_then(|device| device.context().node.get())
        {
            let id = node.open_cm().and_then(Id::on);
            return id.map_err(|errno| cannot_open(operation, errno));
        }
        match &self.device {
            Some(device) if device.info().is_software() => Err(Error::Unsupported {
                operation,
                reason: format!(
                    "{} has no connection manager (connect it with `rdma::net`, or add it to a \
                     `Fabric`)",
                    device.name()
                ),
            }),
            _ => Id::new().map_err(|errno| cannot_open(operation, errno)),
        }
    }

    /// What the peer's private data says.
    pub(super) fn read(&self, data: Vec<u8>) -> Introduction {
        match self.foreign_peer {
            true => Introduction { data, terms: None },
            false => trailer::decode(data),
        }
    }

    pub(in crate::connect) fn check_listening(&self, address: SocketAddr) -> Result<()> {
        self.check_address(LISTEN, address)
    }

    pub(in crate::connect) fn check_server(&self, address: SocketAddr) -> Result<()> {
        self.check_address(CONNECT, address)?;
        let ip = address.ip();
        let reason = match self.source_toward(address) {
            _ if ip.is_unspecified() => format!(
                "{ip} is only for listening (give the address of the server's RDMA interface)"
            ),
            Some(source) if source.is_ipv4() != ip.is_ipv4() => format!(
                "the source address {} and {ip} are of different IP versions",
                source.ip()
            ),
            Some(source) => return self.check_address(CONNECT, source),
            None => return Ok(()),
        };
        Err(Error::invalid(CONNECT, reason))
    }

    /// A link-local source is on the same link as its server.
    pub(super) fn source_toward(&self, server: SocketAddr) -> Option<SocketAddr> {
        let source = self.source.map(|source| source.to_canonical());
        let mut source = SocketAddr::new(source.filter(|ip| !ip.is_unspecified())?, 0);
        if let (SocketAddr::V6(source), SocketAddr::V6(server)) = (&mut source, server) {
            source.set_scope_id(server.scope_id());
        }
        Some(source)
    }

    fn check_address(&self, operation: &'static str, address: SocketAddr) -> Result<()> {
        let ip = address.ip();
        let is_software = (self.device.as_ref()).is_some_and(|device| device.info().is_software());
        let reason = match address {
            // The kernel takes it for "any address", so a listener would be open to the whole network.
            // A fabric gives such addresses to its nodes.
            _ if ip.is_loopback() && !is_software => format!(
                "{ip} is a loopback address, which no RDMA device has (use the address of the \
                 device's interface, or `rdma::net`; on a `Fabric`, name the device in `cm::Options`)"
            ),
            _ if ip.is_multicast() => format!("{ip} is a multicast address (give one machine's)"),
            SocketAddr::V6(v6) if v6.ip().is_unicast_link_local() && v6.scope_id() == 0 => {
                format!(
                    "{ip} is link-local (add the number that `ip link` gives its interface, as in {ip}%2)"
                )
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(operation, reason))
    }
}

/// The addresses that pass `check`. If none does, the error is the first one's.
pub(in crate::connect) fn usable(
    mut addresses: Vec<SocketAddr>,
    check: impl Fn(SocketAddr) -> Result<()>,
) -> Result<Vec<SocketAddr>> {
    let mut first_error = None;
    addresses.retain_mut(|address| {
        address.set_ip(address.ip().to_canonical());
        let checked = check(*address);
        checked
            .map_err(|error| first_error.get_or_insert(error))
            .is_ok()
    });
    match addresses.is_empty() {
        true => Err(first_error.unwrap_or_else(no_address)),
        false => Ok(addresses),
    }
}
