use rdma::{
    mtu::{Mtu1024, Mtu4096},
    state::Init,
    transport::Rc,
    *,
};

pub fn example(
    qp: QueuePair<Rc, Init<Mtu4096>>,
    peer: &Endpoint<Rc, Mtu1024>,
) -> Result<(), Box<dyn std::error::Error>> {
    qp.ready_to_receive(peer)?;
    Ok(())
}

fn main() {}
