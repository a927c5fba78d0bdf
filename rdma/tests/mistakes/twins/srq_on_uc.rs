use rdma::{transport::Rc, *};

pub fn example(
    pd: &ProtectionDomain,
    cq: &CompletionQueue,
    srq: &SharedReceiveQueue<Rc>,
) -> Result<(), Box<dyn std::error::Error>> {
    let qp = pd.queue_pair::<Rc>().shared_recv(cq, srq);
    Ok(())
}

fn main() {}
