use rdma::{state::Rtr, transport::Rc, *};

pub fn example(qp: QueuePair<Rc, Rtr>) -> Result<(), Box<dyn std::error::Error>> {
    qp.ready_to_send_with(Retries::builder().retries(3).build())?;
    Ok(())
}

fn main() {}
