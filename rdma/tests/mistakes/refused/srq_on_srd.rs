use rdma::{transport::Srd, *};

pub fn example(pd: &ProtectionDomain) -> Result<(), Box<dyn std::error::Error>> {
    pd.shared_receive_queue::<Srd>(RecvCaps::default())?;
    Ok(())
}

fn main() {}
