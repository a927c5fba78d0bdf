//! Both ends of a byte stream, on the software NIC.
#![forbid(unsafe_code)]

use rdma::tokio::{RdmaListener, RdmaStream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let device = rdma::Device::open("sim:mlx5")?;
    let listener = RdmaListener::bind(&device, "127.0.0.1:0").await?;

    let mut client = RdmaStream::connect(&device, listener.local_addr()).await?;
    client.write_all(b"hello over RDMA").await?;
    client.shutdown().await?;

    let (mut server, _peer) = listener.accept().await?;
    let mut text = String::new();
    server.read_to_string(&mut text).await?;
    println!("{text}");
    Ok(())
}
