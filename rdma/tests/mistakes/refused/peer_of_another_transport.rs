use rdma::{
    state::Init,
    transport::{Rc, Uc},
    *,
};

pub fn example(
    qp: QueuePair<Rc, Init>,
    peer: &Endpoint<Uc>,
) -> Result<(), Box<dyn std::error::Error>> {
    qp.ready_to_receive(peer)?;
    Ok(())
}

fn main() {}
