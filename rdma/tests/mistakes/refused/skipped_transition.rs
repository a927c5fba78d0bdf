use rdma::{state::Init, transport::Rc, *};

pub fn example(
    qp: QueuePair<Rc, Init>,
    peer: &Endpoint<Rc>,
) -> Result<(), Box<dyn std::error::Error>> {
    qp.ready_to_send()?;
    Ok(())
}

fn main() {}
