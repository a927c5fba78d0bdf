use rdma::*;

pub fn example(pd: &ProtectionDomain, weights: std::sync::Arc<[u8]>) {
    let _ = pd.memory().read_only(weights, rights::ReadOnly);
}

fn main() {}
