use rdma::{state::Rts, transport::Srd, *};

pub fn example(
    qp: &mut QueuePair<Srd, Rts>,
    to: &Destination<Srd>,
) -> Result<(), Box<dyn std::error::Error>> {
    qp.post(SrdRequest::send(b"hello", to))?;
    Ok(())
}

fn main() {}
