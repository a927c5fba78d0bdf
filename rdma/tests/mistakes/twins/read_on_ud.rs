use rdma::{rights::ReadOnly, state::Rts, transport::Rc, *};

pub fn example(
    qp: &mut QueuePair<Rc, Rts>,
    into: Buffer,
    from: RemoteSlice<ReadOnly>,
) -> Result<(), Box<dyn std::error::Error>> {
    qp.post(ReadRequest::new(into, from))?;
    Ok(())
}

fn main() {}
