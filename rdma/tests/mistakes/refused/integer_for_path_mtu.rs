use rdma::*;

pub fn example(local: LocalAddress) -> Result<(), Box<dyn std::error::Error>> {
    local.with_mtu(1500)?;
    Ok(())
}

fn main() {}
