use rdma::{state::Rts, transport::Srd, *};

pub fn example(
    qp: &QueuePair<Srd, Rts>,
    peer: &Endpoint<Srd>,
) -> Result<(), Box<dyn std::error::Error>> {
    qp.destination(peer)?;
    Ok(())
}

fn main() {}
