use rdma::{transport::Rc, *};

pub fn example(
    pd: &ProtectionDomain,
    cq: &CompletionQueue,
) -> Result<(), Box<dyn std::error::Error>> {
    let qp = pd.queue_pair::<Rc>().recv(cq, RecvCaps::default());
    qp.send(cq, SendCaps::default()).create()?;
    Ok(())
}

fn main() {}
