use rdma::{rights::WriteOnly, state::Rts, transport::Ud, *};

pub fn example(
    qp: &mut QueuePair<Ud, Rts>,
    to: RemoteSlice<WriteOnly>,
) -> Result<(), Box<dyn std::error::Error>> {
    qp.post(WriteRequest::new(b"hello", to))?;
    Ok(())
}

fn main() {}
