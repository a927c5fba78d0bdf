use rdma::{rights::LocalOnly, *};

pub fn example(buffer: Buffer) -> Result<(), Box<dyn std::error::Error>> {
    println!("{}", buffer.expose(LocalOnly)?.remote());
    Ok(())
}

fn main() {}
