//! Devices opened by name, which reach each other over UDP.

use crate::engine::{Port, Reach};
use crate::frontend::Link;
use crate::name::{Blueprint, address_of_lid};
use crate::network::{Medium, Network, Socket};
use crate::wire::ROCE_PORT;
use crate::{Error, uverbs};
use rdma_sys::{DeviceInfo, Kernel};
use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

struct Named {
    identity: Vec<String>,
    network: Weak<Network>,
    info: DeviceInfo,
}

static DEVICES: Mutex<Vec<Named>> = Mutex::new(Vec::new());

/// Opens a new file on the device with this name, which lasts while any of its files is open.
pub fn open(name: &str) -> Result<(Arc<dyn Kernel>, DeviceInfo), Error> {
    let blueprint = Blueprint::parse(name)?;
    let mut devices = DEVICES.lock().unwrap_or_else(PoisonError::into_inner);
    devices.retain(|device| device.network.strong_count() > 0);
    for device in devices
        .iter()
        .filter(|device| device.identity == blueprint.identity)
    {
        if let Some(network) = device
            .network
            .upgrade()
            .filter(|network| !network.is_inherited())
        {
            return Ok((uverbs::open(&network, 0), device.info.clone()));
        }
    }
    // `RandomState` is seeded by the kernel, and the process id sets a forked child apart.
    let mut random = fastrand::Rng::with_seed(RandomState::new().hash_one(std::process::id()));
    let socket = bind(&blueprint, &mut random)?;
    let (name, identity, home) = (
        blueprint.name.clone(),
        blueprint.identity.clone(),
        socket.address,
    );
    let reach = if home.is_loopback() {
        Reach::Loopback
    } else {
        Reach::Anywhere
    };
    let nic = blueprint.build(home, reach, &mut random);
    let info = uverbs::describe(&name, &nic);
    let network = Network::new(Medium::Udp(socket));
    network.with(|world| world.devices.push(nic));
    network.start().map_err(Error::Start)?;
    devices.push(Named {
        identity,
        network: Arc::downgrade(&network),
        info: info.clone(),
    });
    Ok((uverbs::open(&network, 0), info))
}

fn bind(blueprint: &Blueprint, random: &mut fastrand::Rng) -> Result<Socket, Error> {
    const ATTEMPTS: u32 = 32;
    /// A device that was just closed may take a moment to give up its address.
    const PAUSE: Duration = Duration::from_millis(5);
    let mut attempts = 0;
    loop {
        let address = blueprint.address.unwrap_or_else(|| match blueprint.link {
            Link::InfiniBand => address_of_lid(random.u16(Port::UNICAST_LIDS)),
            Link::Ethernet | Link::Efa => {
                Ipv4Addr::new(127, random.u8(100..255), random.u8(..), random.u8(1..255)).into()
            }
        });
        let error = match Socket::bind(address) {
            Ok(socket) => return Ok(socket),
            Err(error) => error,
        };
        attempts += 1;
        let reason = match error.kind() {
            ErrorKind::AddrInUse if attempts < ATTEMPTS => {
                std::thread::sleep(PAUSE);
                continue;
            }
            ErrorKind::AddrInUse if blueprint.address.is_some() => format!(
                "its UDP port {ROCE_PORT} is taken, by another software device or by the kernel's \
                 rdma_rxe module (give another address, or none)"
            ),
            ErrorKind::AddrInUse => format!(
                "UDP port {ROCE_PORT} is taken on every address, as it is while the kernel's \
                 rdma_rxe module is loaded (unload that, or use another network namespace)"
            ),
            ErrorKind::AddrNotAvailable => {
                "no network interface that is up has it (see `ip address`)".to_owned()
            }
            _ => error.to_string(),
        };
        return Err(Error::Address { address, reason });
    }
}
