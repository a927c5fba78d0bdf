use rdma::{mtu::LinkMtu, *};

pub fn example(local: LocalAddress) -> Result<(), Box<dyn std::error::Error>> {
    local.with_mtu(LinkMtu::new(1500).path_mtu()?)?;
    Ok(())
}

fn main() {}
