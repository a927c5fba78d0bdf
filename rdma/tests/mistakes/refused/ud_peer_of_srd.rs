use rdma::{
    state::Rts,
    transport::{Srd, Ud},
    *,
};

pub fn example(
    qp: &QueuePair<Srd, Rts>,
    peer: &Endpoint<Ud>,
) -> Result<(), Box<dyn std::error::Error>> {
    qp.destination(peer)?;
    Ok(())
}

fn main() {}
