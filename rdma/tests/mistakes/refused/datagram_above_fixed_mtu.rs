use rdma::{mtu::Mtu256, state::Rts, transport::Ud, *};

pub fn example(
    qp: &mut QueuePair<Ud, Rts<Mtu256>>,
    to: &Destination,
) -> Result<(), Box<dyn std::error::Error>> {
    qp.post(SendRequest::new(&[0; 257]).to(to))?;
    Ok(())
}

// The length is checked when the function is built, so it must be used.
fn main() {
    std::hint::black_box(example as fn(_, _) -> _);
}
