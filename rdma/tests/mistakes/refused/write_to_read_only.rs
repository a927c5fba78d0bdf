use rdma::{rights::ReadOnly, state::Rts, transport::Rc, *};

pub fn example(
    qp: &mut QueuePair<Rc, Rts>,
    to: RemoteSlice<ReadOnly>,
) -> Result<(), Box<dyn std::error::Error>> {
    qp.post(WriteRequest::new(b"hello", to))?;
    Ok(())
}

fn main() {}
