use rdma::{state::Init, transport::Rc, *};

pub fn example(qp: QueuePair<Rc, Init>) -> Result<(), Box<dyn std::error::Error>> {
    qp.into_errored()?;
    Ok(())
}

fn main() {}
