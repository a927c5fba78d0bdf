use rdma::{rights::LocalOnly, state::Rts, transport::Rc, *};

pub fn example(
    qp: &mut QueuePair<Rc, Rts>,
    buffer: Buffer,
) -> Result<(), Box<dyn std::error::Error>> {
    let region = qp.attach(&buffer.expose(LocalOnly)?)?;
    qp.post_recv(region.all(), 1)?;
    Ok(())
}

fn main() {}
