use rdma::{state::Init, transport::Rc, *};

pub fn example(
    qp: &mut QueuePair<Rc, Init>,
    buffer: Buffer,
) -> Result<(), Box<dyn std::error::Error>> {
    qp.post_recv(buffer, 1)?;
    Ok(())
}

fn main() {}
