use rdma::{rights::WriteOnly, state::Rts, transport::Srd, *};

pub fn example(
    qp: &mut QueuePair<Srd, Rts>,
    page: Buffer,
    slot: RemoteSlice<WriteOnly>,
) -> Result<(), Box<dyn std::error::Error>> {
    qp.post(WriteRequest::new(page, slot))?;
    Ok(())
}

fn main() {}
