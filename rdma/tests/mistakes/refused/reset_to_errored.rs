use rdma::{state::Reset, transport::Rc, *};

pub fn example(qp: QueuePair<Rc, Reset>) -> Result<(), Box<dyn std::error::Error>> {
    qp.into_errored()?;
    Ok(())
}

fn main() {}
