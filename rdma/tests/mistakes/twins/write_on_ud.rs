use rdma::{rights::WriteOnly, state::Rts, transport::Uc, *};

pub fn example(
    qp: &mut QueuePair<Uc, Rts>,
    to: RemoteSlice<WriteOnly>,
) -> Result<(), Box<dyn std::error::Error>> {
    qp.post(WriteRequest::new(b"hello", to))?;
    Ok(())
}

fn main() {}
