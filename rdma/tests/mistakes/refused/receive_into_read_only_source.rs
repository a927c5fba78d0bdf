use rdma::{rights::LocalOnly, state::Rts, transport::Rc, *};

pub fn example(
    qp: &mut QueuePair<Rc, Rts>,
    source: ReadOnlyMemory<LocalOnly>,
) -> Result<(), Box<dyn std::error::Error>> {
    let region = qp.attach(&source)?;
    qp.post_recv(region.all(), 1)?;
    Ok(())
}

fn main() {}
