use rdma::{rights::ReadOnly, *};

pub fn example(buffer: Buffer) -> Result<(), Box<dyn std::error::Error>> {
    println!("{}", buffer.expose(ReadOnly)?.remote());
    Ok(())
}

fn main() {}
