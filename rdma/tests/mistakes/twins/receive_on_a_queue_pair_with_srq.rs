use rdma::{
    state::{Rts, SharedRq},
    transport::Rc,
    *,
};

pub fn example(
    qp: &mut QueuePair<Rc, Rts, SharedRq>,
    srq: &mut SharedReceiveQueue<Rc>,
) -> Result<(), Box<dyn std::error::Error>> {
    srq.post_recv((), 1)?;
    Ok(())
}

fn main() {}
