use rdma::{state::Init, transport::Rc, *};

pub fn example(
    qp: QueuePair<Rc, Init>,
    local: &LocalAddress,
) -> Result<(), Box<dyn std::error::Error>> {
    qp.reset()?.init(local)?;
    Ok(())
}

fn main() {}
