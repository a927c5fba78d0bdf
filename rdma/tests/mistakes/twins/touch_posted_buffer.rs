use rdma::{state::Rts, transport::Rc, *};

pub fn example(
    qp: &mut QueuePair<Rc, Rts>,
    mut buffer: Buffer,
) -> Result<(), Box<dyn std::error::Error>> {
    buffer[0] = 1;
    qp.post(SendRequest::new(buffer))?;
    Ok(())
}

fn main() {}
