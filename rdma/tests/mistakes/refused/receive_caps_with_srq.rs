use rdma::{transport::Rc, *};

pub fn example(
    pd: &ProtectionDomain,
    cq: &CompletionQueue,
    srq: &SharedReceiveQueue<Rc>,
) -> Result<(), Box<dyn std::error::Error>> {
    let qp = pd.queue_pair::<Rc>().send(cq, SendCaps::default());
    qp.shared_recv(cq, srq).recv(cq, RecvCaps::default()).create()?;
    Ok(())
}

fn main() {}
