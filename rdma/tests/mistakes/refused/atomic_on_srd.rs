use rdma::{rights::ReadWriteAtomic, state::Rts, transport::Srd, *};

pub fn example(
    qp: &mut QueuePair<Srd, Rts>,
    into: Buffer,
    at: RemoteSlice<ReadWriteAtomic>,
) -> Result<(), Box<dyn std::error::Error>> {
    qp.post(AtomicRequest::fetch_add(into, at, 1))?;
    Ok(())
}

fn main() {}
