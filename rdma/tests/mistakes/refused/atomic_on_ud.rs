use rdma::{rights::ReadWriteAtomic, state::Rts, transport::Ud, *};

pub fn example(
    qp: &mut QueuePair<Ud, Rts>,
    into: Buffer,
    at: RemoteSlice<ReadWriteAtomic>,
) -> Result<(), Box<dyn std::error::Error>> {
    qp.post(AtomicRequest::compare_swap(into, at, 0, 1))?;
    Ok(())
}

fn main() {}
