use rdma::{state::Rtr, transport::Rc, *};

pub fn example(qp: &mut QueuePair<Rc, Rtr>) -> Result<(), Box<dyn std::error::Error>> {
    qp.post(SendRequest::new(b"hello"))?;
    Ok(())
}

fn main() {}
