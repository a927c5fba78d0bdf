use rdma::{rights::WriteOnly, state::Rts, transport::Srd, *};

pub fn example(
    qp: &mut QueuePair<Srd, Rts>,
    to: &Destination<Srd>,
    page: Buffer,
    slot: RemoteSlice<WriteOnly>,
) -> Result<(), Box<dyn std::error::Error>> {
    qp.post(SrdRequest::write(page, slot, to))?;
    Ok(())
}

fn main() {}
