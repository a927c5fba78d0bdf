use rdma::{rights::ReadOnly, state::Rts, transport::Ud, *};

pub fn example(
    qp: &mut QueuePair<Ud, Rts>,
    into: Buffer,
    from: RemoteSlice<ReadOnly>,
) -> Result<(), Box<dyn std::error::Error>> {
    qp.post(ReadRequest::new(into, from))?;
    Ok(())
}

fn main() {}
