//! What RDMA is: a look at a device.

use crate::Result;

// ANCHOR: all
use rdma::Device;

pub fn run(name: &str) -> Result {
    let device = Device::open(name)?;
    println!("{} is driven by {}", device.name(), device.info().driver());

    for port in device.ports() {
        let about = port.attributes()?;
        println!("port {} is {}", port.number(), about.state());
        println!("its link is {}", about.link_layer());
        println!("a packet carries up to {} bytes", about.active_mtu().bytes());
    }
    Ok(())
}
// ANCHOR_END: all
