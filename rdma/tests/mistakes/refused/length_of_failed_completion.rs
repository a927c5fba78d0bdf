use rdma::*;

pub fn example(completion: Completion) -> Result<(), Box<dyn std::error::Error>> {
    if let Outcome::Received { length, .. } = completion.outcome() {
        println!("{length} bytes");
    }
    Ok(())
}

fn main() {}
