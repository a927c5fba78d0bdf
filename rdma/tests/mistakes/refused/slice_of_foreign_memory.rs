use rdma::{rights::ReadWrite, *};

pub fn example(memory: DeviceMemory<ReadWrite>) {
    let half = &memory[..2048];
}

fn main() {}
