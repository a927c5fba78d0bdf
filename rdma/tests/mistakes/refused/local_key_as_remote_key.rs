use rdma::{state::Rts, transport::Rc, *};

pub fn example(
    qp: &mut QueuePair<Rc, Rts>,
    target: Buffer,
) -> Result<(), Box<dyn std::error::Error>> {
    qp.post(WriteRequest::new(b"hello", target))?;
    Ok(())
}

fn main() {}
