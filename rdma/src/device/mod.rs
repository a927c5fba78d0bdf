//! Devices, their ports and their events.

pub(crate) mod address;
mod attributes;
mod context;
mod counters;
mod events;
mod observer;
mod port;
mod selection;
mod topology;

use std::fmt;
use std::sync::Arc;

use rdma_sys::{DeviceNode, Kernel};

pub use attributes::DeviceAttributes;
pub(crate) use context::Context;
pub use counters::PortCounters;
pub use events::Event;
pub(crate) use observer::{CompletionQueueEvents, Observer, QueuePairEvents};
pub use port::{LinkLayer, Port, PortAttributes, PortState};
pub use topology::{PciAddress, PciDistance};

use crate::types::error::{Error, Result};

const OPEN: &str = "open the device";

/// An open RDMA device. Clones share it, and it stays open while anything made on it lives.
///
/// ```
/// for listed in rdma::Device::list()? {
///     println!("{} is driven by {}", listed.name(), listed.driver());
/// }
/// let device = rdma::Device::open("sim:mlx5")?;
/// assert_eq!(device.attributes().ports(), 1);
/// # Ok::<(), rdma::Error>(())
/// ```
#[doc(alias = "ibv_context")]
#[derive(Clone)]
pub struct Device(Arc<Context>);

/// What is known of a device without opening it.
#[doc(alias = "ibv_device")]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    listed: rdma_sys::DeviceInfo,
    driver: String,
}

impl DeviceInfo {
    fn new(listed: rdma_sys::DeviceInfo) -> Self {
        Self {
            driver: listed.driver.to_string(),
            listed,
        }
    }

    /// What [`Device::open`] takes, such as `mlx5_0`.
    #[doc(alias = "ibv_get_device_name")]
    pub fn name(&self) -> &str {
        &self.listed.name
    }

    /// Its family: `mlx4`, `mlx5`, `hns`, `rxe`, or the name of a driver that has no provider.
    pub fn driver(&self) -> &str {
        &self.driver
    }

    /// The number that its maker gave it.
    #[doc(alias = "ibv_get_device_guid")]
    pub fn node_guid(&self) -> u64 {
        self.listed.node_guid
    }

    /// Its firmware's version, as its driver words it.
    #[doc(alias = "fw_ver")]
    pub fn firmware(&self) -> Option<&str> {
        self.listed.firmware.as_deref()
    }

    /// The model of its card.
    pub fn board_id(&self) -> Option<&str> {
        self.listed.board_id.as_deref()
    }

    /// Whether it is the [software NIC](crate::sim).
    pub fn is_software(&self) -> bool {
        self.listed.node.is_none()
    }
}

impl Device {
    /// The devices that the kernel lists, by name. In a container some may not open. Software
    /// devices are never listed.
    ///
    /// # Errors
    /// `/sys` cannot be read, or the process has no descriptor to read it with.
    #[doc(alias = "ibv_get_device_list")]
    pub fn list() -> Result<Vec<DeviceInfo>> {
        let listed =
            rdma_sys::devices().map_err(|errno| Error::system("list RDMA devices", errno))?;
        Ok(listed.into_iter().map(DeviceInfo::new).collect())
    }

    /// Opens a [listed](Self::list) device, or a [software](crate::sim) one such as `sim:mlx5`.
    /// Letter case and surrounding spaces do not matter. A device with one port may be named with
    /// it, as in `mlx5_0:1`; [`Port::open`] takes that form for any device.
    ///
    /// # Errors
    /// There is no such device, its node is missing or forbidden, or its driver has no provider.
    #[doc(alias = "ibv_open_device")]
    pub fn open(name: &str) -> Result<Self> {
        if let Some((device, _)) = port::split_name(name) {
            let ports = "it has several ports, and a `Device` is all of them (name the port to `Port::open`)";
            return match port::split_name(device) {
                Some(_) => Err(Error::unavailable(name, "it names two ports")),
                None => match Port::open(name)?.device {
                    device if device.attributes().ports() == 1 => Ok(device),
                    _ => Err(Error::unavailable(name, ports)),
                },
            };
        }
        if after_prefix(name, "sim").is_some() {
            return Self::open_software(name);
        }
        let (name, devices) = (name.trim(), Self::list()?);
        let exact = devices.iter().find(|device| device.name() == name);
        let Some(found) = exact.or_else(|| {
            devices
                .iter()
                .find(|device| device.name().eq_ignore_ascii_case(name))
        }) else {
            let available = devices
                .into_iter()
                .map(|device| device.listed.name)
                .collect();
            return Err(Error::UnknownDevice {
                name: name.to_owned(),
                available,
            });
        };
        let node =
            DeviceNode::open(&found.listed).map_err(|error| Error::unavailable(name, error))?;
        Self::on(Arc::new(node), found.listed.clone())
    }

    #[cfg(feature = "sim")]
    fn open_software(name: &str) -> Result<Self> {
        let (kernel, info) =
            rdma_sim::open(name).map_err(|error| Error::unavailable(name, error))?;
        Self::on(kernel, info)
    }

    #[cfg(not(feature = "sim"))]
    fn open_software(name: &str) -> Result<Self> {
        let reason =
            "this program was built without the software NIC (turn on typed-rdma's `sim` feature)";
        Err(Error::unavailable(name, reason))
    }

    pub(crate) fn on(kernel: Arc<dyn Kernel>, info: rdma_sys::DeviceInfo) -> Result<Self> {
        let driver = rdma_providers::dispatch::open(kernel, info.clone())
            .and_then(|driver| driver.check_kernel().map(|()| driver))
            .map_err(|error| Error::provider(OPEN, error, None))?;
        Context::new(Box::new(driver), DeviceInfo::new(info)).map(|context| Self(Arc::new(context)))
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.0
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.info().name()
    }

    /// Its name, family and firmware.
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    /// Its identity and limits.
    #[doc(alias = "ibv_query_device")]
    pub fn attributes(&self) -> &DeviceAttributes {
        &self.0.attributes
    }

    /// How many bytes of registered memory and queues the process may have, or `None` if there is
    /// no limit. A process with `CAP_IPC_LOCK` may pass it.
    #[doc(alias = "RLIMIT_MEMLOCK")]
    pub fn locked_memory_limit(&self) -> Option<u64> {
        self.0.locked_memory_limit()
    }
}

/// What follows `prefix` and a colon in a device's name.
fn after_prefix<'a>(name: &'a str, prefix: &str) -> Option<&'a str> {
    let (first, rest) = name.split_once(':').unwrap_or((name, ""));
    first.trim().eq_ignore_ascii_case(prefix).then_some(rest)
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}
