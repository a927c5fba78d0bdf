use rdma::{state::Rts, transport::Rc, *};

pub fn example(
    qp: &mut QueuePair<Rc, Rts>,
    mut buffer: Buffer,
) -> Result<(), Box<dyn std::error::Error>> {
    qp.post(SendRequest::new(buffer))?;
    buffer[0] = 1;
    Ok(())
}

fn main() {}
