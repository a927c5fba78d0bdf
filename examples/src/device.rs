//! Which device and port a program uses.

use anyhow::{Result, bail};
use rdma::{Device, LocalAddress, Port};
use std::net::IpAddr;

use crate::output::note;
use crate::parse;

const STAND_IN: &str = "sim:mlx5";

/// The `-d` and `-i` flags.
#[derive(clap::Args, Clone, Debug)]
pub struct DeviceChoice {
    /// The RDMA device, as mlx5_0 or mlx5_0:PORT, after verbs: to go through libibverbs; or sim:mlx5, sim:mlx4 or sim:hns [default: the first, or else sim:mlx5]
    #[arg(short = 'd', long, value_name = "DEVICE")]
    pub ib_dev: Option<String>,
    /// The device's port [default: the first that is active]
    #[arg(short, long, value_name = "PORT", value_parser = parse::number::<u8, 1, 255>)]
    pub ib_port: Option<u8>,
}

impl DeviceChoice {
    pub fn open(&self) -> Result<Port> {
        self.port_of(open(self.ib_dev.as_deref())?)
    }

    /// `port`, unless `-i` names another of its device's.
    pub fn port_of(&self, port: Port) -> Result<Port> {
        Ok(port.device().port(self.ib_port.unwrap_or(port.number()))?)
    }
}

/// Opens the named device, or the first that opens. On a machine with none, it says so and opens
/// a software device.
fn open(name: Option<&str>) -> Result<Port> {
    if let Some(name) = name {
        return Ok(Port::open(name)?);
    }
    // A container lists all of its host's devices, but may have the nodes of only some.
    let mut refusals = Vec::new();
    for listed in Device::list()? {
        match Port::open(listed.name()) {
            Ok(port) => return Ok(port),
            Err(refusal) => refusals.push(refusal.to_string()),
        }
    }
    if !refusals.is_empty() {
        bail!("{}\nTo do without, use -d {STAND_IN}.", refusals.join("\n"));
    }
    note(format_args!(
        "no RDMA device found: using the software device {STAND_IN}"
    ));
    Ok(Port::open(STAND_IN)?)
}

/// The GID in the slot that the user chose, or else the one that suits the peer.
pub fn local_address(port: &Port, slot: Option<u32>, peer: Option<IpAddr>) -> Result<LocalAddress> {
    Ok(match (slot, peer) {
        (Some(slot), _) => port.address_at(slot)?,
        (None, Some(peer)) => port.toward(peer)?,
        (None, None) => port.address()?,
    })
}
