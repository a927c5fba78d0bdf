use rdma::{rights::ReadWrite, *};

pub fn example(memory: DeviceMemory<ReadWrite>) {
    let half = memory.remote().slice(0, 2048);
}

fn main() {}
