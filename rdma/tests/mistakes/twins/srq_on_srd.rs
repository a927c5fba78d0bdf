use rdma::{transport::Ud, *};

pub fn example(pd: &ProtectionDomain) -> Result<(), Box<dyn std::error::Error>> {
    pd.shared_receive_queue::<Ud>(RecvCaps::default())?;
    Ok(())
}

fn main() {}
