use rdma::{state::Rts, transport::Ud, *};

pub fn example(
    qp: &mut QueuePair<Ud, Rts>,
    to: &Destination,
) -> Result<(), Box<dyn std::error::Error>> {
    qp.post(SendRequest::new(b"hello"))?;
    Ok(())
}

fn main() {}
