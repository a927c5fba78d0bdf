use rdma::{state::Rts, transport::Rc, *};

pub fn example(qp: &mut QueuePair<Rc, Rts>) -> Result<(), Box<dyn std::error::Error>> {
    qp.post(SendRequest::new(b"hello"))?;
    Ok(())
}

fn main() {}
