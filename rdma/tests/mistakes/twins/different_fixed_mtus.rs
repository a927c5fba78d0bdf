use rdma::{mtu::Mtu4096, state::Init, transport::Rc, *};

pub fn example(
    qp: QueuePair<Rc, Init<Mtu4096>>,
    peer: &Endpoint<Rc, Mtu4096>,
) -> Result<(), Box<dyn std::error::Error>> {
    qp.ready_to_receive(peer)?;
    Ok(())
}

fn main() {}
