use rdma::{rights::ReadWrite, *};

pub fn example(memory: Exposed<ReadWrite>) -> Result<(), Box<dyn std::error::Error>> {
    let bytes: &[u8] = &memory;
    Ok(())
}

fn main() {}
