//! The software devices that the environment asks for.

use std::error::Error;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex};
use std::{env, process};

use rdma_sim::{Fabric, Node};
use rdma_sys::{DeviceInfo, Errno, Kernel};

use crate::sysfs;

pub struct Devices {
    /// `None` for named devices, which reach those of other processes.
    fabric: Option<Fabric>,
    devices: Vec<Device>,
}

enum Device {
    Named(String),
    Private(Node),
}

/// Made when libibverbs first looks for devices, so other programs are left alone.
pub static DEVICES: LazyLock<Devices> = LazyLock::new(|| {
    Devices::from_environment().unwrap_or_else(|error| {
        eprintln!("cannot set up the software NIC: {error}");
        process::exit(1)
    })
});

static NEXT_OPEN: Mutex<Option<Arc<dyn Kernel>>> = Mutex::new(None);

/// Makes `kernel` answer the next open of a device, which must be of the same family.
pub fn answer_next_open(kernel: Arc<dyn Kernel>) {
    *NEXT_OPEN.lock().unwrap() = Some(kernel);
}

impl Devices {
    fn from_environment() -> Result<Self, Box<dyn Error>> {
        let variable = |name| env::var(name).map_err(|error| format!("{name}: {error}"));
        let fabric = match variable("VERBS_PRELOAD_FABRIC")?.as_str() {
            "named" => None,
            "private" => Some(Fabric::new(0)),
            "paused" => Some(Fabric::new(0)).inspect(Fabric::pause),
            other => return Err(format!("{other:?} is not named, private or paused").into()),
        };
        let add = |name: &str| match &fabric {
            Some(fabric) => fabric.add(name).map(Device::Private),
            None => Ok(Device::Named(name.into())),
        };
        let names = variable("VERBS_PRELOAD_DEVICES")?;
        let devices: Vec<_> = names.lines().map(add).collect::<Result<_, _>>()?;
        let opened: Vec<_> = devices.iter().map(Device::open).collect::<Result<_, _>>()?;
        sysfs::write(Path::new(&variable("SYSFS_PATH")?), &opened)?;
        Ok(Self { fabric, devices })
    }

    /// Opens `/dev/infiniband/uverbs{index}`.
    pub fn open(&self, index: usize) -> Result<Arc<dyn Kernel>, Errno> {
        let device = self.devices.get(index).ok_or(Errno::ENOENT)?;
        if let Some(kernel) = NEXT_OPEN.lock().unwrap().take() {
            return Ok(kernel);
        }
        let (kernel, _) = device.open().map_err(|error| {
            eprintln!("cannot open the software NIC: {error}");
            Errno::ENODEV
        })?;
        Ok(kernel)
    }

    pub fn run_until_idle(&self) {
        let fabric = self.fabric.as_ref();
        fabric.expect("the fabric is private").run_until_idle();
    }
}

impl Device {
    fn open(&self) -> Result<(Arc<dyn Kernel>, DeviceInfo), rdma_sim::Error> {
        match self {
            Self::Named(name) => rdma_sim::open(name),
            Self::Private(node) => Ok(node.open()),
        }
    }
}
