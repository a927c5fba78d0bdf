use rdma::{transport::Rc, *};

pub fn example(
    pd: &ProtectionDomain,
    cq: &CompletionQueue,
) -> Result<(), Box<dyn std::error::Error>> {
    let qp = pd.queue_pair::<Rc>().send(cq, SendCaps::default());
    qp.create()?;
    Ok(())
}

fn main() {}
