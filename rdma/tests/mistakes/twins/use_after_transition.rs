use rdma::{state::Rtr, transport::Rc, *};

pub fn example(qp: QueuePair<Rc, Rtr>) -> Result<(), Box<dyn std::error::Error>> {
    let qp = qp.ready_to_send()?;
    println!("{}", qp.endpoint());
    Ok(())
}

fn main() {}
