use rdma::{transport::Uc, *};

pub fn example(
    pd: &ProtectionDomain,
    cq: &CompletionQueue,
    srq: &SharedReceiveQueue<Uc>,
) -> Result<(), Box<dyn std::error::Error>> {
    let qp = pd.queue_pair::<Uc>().shared_recv(cq, srq);
    Ok(())
}

fn main() {}
