//! Private networks of software devices, with faults on demand.

use crate::engine::{Nic, Port, Reach};
use crate::frontend::Link;
use crate::name::{Blueprint, address_of_lid};
use crate::network::{Faults, Medium, Network, Switch, Tap, World};
use crate::{Access, Error, cm, uverbs};
use rdma_sys::abi::event;
use rdma_sys::cm::Channel;
use rdma_sys::{DeviceInfo, Errno, Kernel};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// A private network. Its devices go on working for as long as any of their files is open.
pub struct Fabric {
    network: Arc<Network>,
    paused: AtomicBool,
}

fn switch(world: &mut World) -> &mut Switch {
    match &mut world.medium {
        Medium::Switch(switch) => switch,
        Medium::Udp(_) => unreachable!("a fabric is made with a switch"),
    }
}

fn is_taken(world: &World, address: IpAddr) -> bool {
    world.devices.iter().any(|nic| nic.port.owns(address))
}

fn refuse(address: IpAddr, reason: &str) -> Error {
    Error::Address {
        address,
        reason: reason.to_owned(),
    }
}

const TAKEN: &str = "a device in this fabric has it already";

impl Fabric {
    /// The seed decides keys, queue pair numbers and which packets meet which faults.
    pub fn new(seed: u64) -> Self {
        Self {
            network: Network::new(Medium::Switch(Switch::new(seed))),
            paused: AtomicBool::new(false),
        }
    }

    /// Adds a new device, even if another has the same name.
    pub fn add(&self, name: &str) -> Result<Node, Error> {
        let blueprint = Blueprint::parse(name)?;
        if !self.paused.load(Ordering::Relaxed) {
            self.network.start().map_err(Error::Start)?;
        }
        self.network.with(|world| {
            let mut defaults = Port::UNICAST_LIDS
                .skip(world.devices.len())
                .map(address_of_lid);
            let home = blueprint
                .address
                .or_else(|| defaults.find(|address| !is_taken(world, *address)));
            let home = home.unwrap_or(address_of_lid(Port::UNICAST_LIDS.start));
            if is_taken(world, home) {
                return Err(refuse(home, TAKEN));
            }
            let name = blueprint.name.clone();
            let nic = blueprint.build(home, Reach::Fabric, &mut switch(world).random);
            let (info, index) = (uverbs::describe(&name, &nic), world.devices.len());
            world.devices.push(nic);
            Ok(Node {
                network: Arc::clone(&self.network),
                index,
                info,
            })
        })
    }

    /// Ends the fabric's thread and stops its clock. Commands still work, but posted work waits
    /// for [`run_until_idle`](Self::run_until_idle), [`run_for`](Self::run_for) or
    /// [`resume`](Self::resume). A fabric that is paused from the start never has a thread.
    pub fn pause(&self) {
        self.paused.store(true, Ordering::Relaxed);
        self.network.stop();
    }

    /// Lets the fabric run by itself again.
    ///
    /// # Panics
    /// If the system refuses a thread.
    pub fn resume(&self) {
        self.paused.store(false, Ordering::Relaxed);
        self.network
            .with(|world| world.devices.iter_mut().for_each(Nic::look_everywhere));
        self.network
            .start()
            .expect("cannot start the fabric's thread");
    }

    /// Does, on this thread, everything that needs no time to pass: no timer runs out, and no
    /// delayed or reordered packet arrives.
    pub fn run_until_idle(&self) {
        self.run_for(Duration::ZERO);
    }

    /// Does, on this thread, everything that happens within `time`, without waiting for it to pass.
    pub fn run_for(&self, time: Duration) {
        self.clock().run_for(time);
    }

    pub fn clock(&self) -> Clock {
        Clock(Arc::clone(&self.network))
    }

    /// Changes what happens to packets from now on, even those from a device to itself.
    pub fn set_faults(&self, faults: Faults) {
        self.network.with(|world| switch(world).faults = faults);
    }

    /// Cuts or mends the link between two devices, in both directions. Neither is told.
    ///
    /// # Panics
    /// If either is of another fabric.
    pub fn set_link(&self, one: &Node, other: &Node, working: bool) {
        let is_ours = |node: &Node| Arc::ptr_eq(&node.network, &self.network);
        assert!(
            is_ours(one) && is_ours(other),
            "the node belongs to another fabric"
        );
        self.network.with(|world| {
            let cuts = &mut switch(world).cuts;
            for pair in [(one.index, other.index), (other.index, one.index)] {
                match working {
                    true => cuts.remove(&pair),
                    false => cuts.insert(pair),
                };
            }
            world.review_streams();
        });
    }
}

/// The means to run a paused [`Fabric`] from elsewhere.
pub struct Clock(Arc<Network>);

impl Clock {
    /// As [`Fabric::run_for`], and says whether anything happened.
    pub fn run_for(&self, time: Duration) -> bool {
        /// Beyond every timeout, and far from where the clock would overflow.
        const LONGEST: Duration = Duration::from_secs(1 << 32);
        self.0.with(|world| {
            let before = world.progress();
            world.run_for(time.min(LONGEST));
            world.progress() != before
        })
    }

    /// How long it is until a timer runs out or a delayed packet arrives.
    pub fn until_next_timer(&self) -> Option<Duration> {
        self.0
            .with(|world| Some(world.next_due()?.saturating_sub(world.now)))
    }
}

/// A device in a [`Fabric`].
#[derive(Clone)]
pub struct Node {
    network: Arc<Network>,
    index: usize,
    info: DeviceInfo,
}

impl Node {
    fn with<T>(&self, act: impl FnOnce(&mut Nic) -> T) -> T {
        self.network
            .with(|world| act(&mut world.devices[self.index]))
    }

    /// Opens a new file.
    pub fn open(&self) -> (Arc<dyn Kernel>, DeviceInfo) {
        (uverbs::open(&self.network, self.index), self.info.clone())
    }

    /// Opens a file of its connection manager.
    pub fn open_cm(&self) -> Result<Box<dyn Channel>, Errno> {
        cm::open(&self.network, self.index, &self.info.name)
    }

    /// Puts one end of a TCP stream on this node. `addresses` are that end's and its peer's. The
    /// stream ends once it has been silent for `keepalive`.
    pub fn tap(
        &self,
        socket: Arc<TcpStream>,
        addresses: (SocketAddr, SocketAddr),
        keepalive: Duration,
    ) -> Tap {
        Tap::new(&self.network, self.index, socket, addresses, keepalive)
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.network, &other.network) && self.index == other.index
    }

    pub fn info(&self) -> &DeviceInfo {
        &self.info
    }

    /// The address that the device began with.
    pub fn address(&self) -> IpAddr {
        self.with(|nic| nic.port.home)
    }

    /// Has `observer` told of each access to user memory, just before it happens. It runs under
    /// the fabric's lock, so it must not use the fabric or its devices. If it panics on the
    /// fabric's own thread, every device is unplugged.
    ///
    /// # Panics
    /// If the device has an observer already.
    pub fn observe(&self, observer: impl Fn(Access) + Send + Sync + 'static) {
        let first = self.with(|nic| nic.bus.observer.set(Box::new(observer)).is_ok());
        assert!(first, "a device has at most one observer");
    }

    /// Has `observer` told of each ring, doorbell record and region that a command pins, on the
    /// same terms as [`observe`](Self::observe).
    pub fn observe_pins(&self, observer: impl Fn(Range<usize>) + Send + Sync + 'static) {
        let first = self.with(|nic| nic.bus.pin_observer.set(Box::new(observer)).is_ok());
        assert!(first, "a device has at most one observer of pins");
    }

    /// Silences every queue pair, handshake and tapped stream. Queue pairs enter the error state
    /// with a fatal event, and no peer is told. The device can make new connections.
    pub fn kill(&self) {
        self.network.with(|world| {
            world.devices[self.index].break_all();
            world.cm().kill(self.index);
            world.kill_streams(self.index);
        });
    }

    /// Tells its connection manager that a bond has changed its active link.
    pub fn fail_over(&self) {
        self.network.with(|world| world.cm().fail_over(self.index));
    }

    /// Takes the port down or brings it up, with an event. While down it passes no packets.
    pub fn set_port(&self, up: bool) {
        self.with(|nic| {
            if !nic.unplugged && std::mem::replace(&mut nic.port.up, up) != up {
                nic.announce(if up {
                    event::PORT_ACTIVE
                } else {
                    event::PORT_ERR
                });
            }
        });
    }

    /// Makes the next command on any of the device's files fail, with no other effect. The
    /// number 0 calls that off.
    pub fn fail_next_command(&self, errno: Errno) {
        self.with(|nic| nic.next_failure = (errno.0 != 0).then_some(errno));
    }

    /// Removes the device for good, as [`Kernel`] describes.
    pub fn unplug(&self) {
        self.network.with(|world| {
            world.cm().remove_device(self.index);
            world.devices[self.index].unplug();
        });
    }

    /// Gives a RoCE port another address, in the first free slot of its GID table.
    pub fn add_address(&self, address: IpAddr) -> Result<(), Error> {
        let address = address.to_canonical();
        self.change_addresses(address, |world| {
            if !Port::is_unicast(address) {
                return Err("it is not one host's address");
            }
            if is_taken(world, address) {
                return Err(TAKEN);
            }
            let nic = &mut world.devices[self.index];
            let room = nic.port.max_addresses();
            let table = &mut nic.port.addresses;
            match table.iter().position(Option::is_none) {
                Some(free) => table[free] = Some(address),
                None if table.len() < room => table.push(Some(address)),
                None => return Err("its GID table is full"),
            }
            Ok(())
        })
    }

    /// Takes an address from a RoCE port, leaving a hole in its GID table.
    pub fn remove_address(&self, address: IpAddr) -> Result<(), Error> {
        let address = address.to_canonical();
        self.change_addresses(address, |world| {
            let mut table = world.devices[self.index].port.addresses.iter_mut();
            let slot = table.find(|slot| **slot == Some(address));
            *slot.ok_or("it does not have that address")? = None;
            Ok(())
        })
    }

    fn change_addresses(
        &self,
        address: IpAddr,
        change: impl FnOnce(&mut World) -> Result<(), &'static str>,
    ) -> Result<(), Error> {
        let changed = self.network.with(|world| {
            match &world.devices[self.index] {
                nic if nic.unplugged => Err("it has been unplugged"),
                nic if nic.port.link == Link::Efa => Err("an EFA port's address is fixed"),
                nic if nic.port.link == Link::InfiniBand => {
                    Err("an InfiniBand port's address is fixed")
                }
                _ => change(world),
            }
            .map(|()| world.devices[self.index].announce(event::GID_CHANGE))
        });
        changed.map_err(|reason| refuse(address, reason))
    }
}
