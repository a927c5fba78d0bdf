//! A server and its client. The one argument, if there is any, names the device.
#![forbid(unsafe_code)]

use rdma::{Device, RecvCaps, SendCaps, SendRequest, net, transport::Rc};
use std::{env, error::Error, process::ExitCode, thread, time::Duration};

fn hello(device: &str) -> Result<(), Box<dyn Error + Send + Sync>> {
    let device = Device::open(device)?;
    let (pd, mut cq) = (device.protection_domain()?, device.completion_queue(256)?);
    let queues = pd.queue_pair::<Rc>().send(&cq, SendCaps::default());
    let queues = queues.recv(&cq, RecvCaps::default());
    let mut listener = net::Listener::bind("127.0.0.1:0")?;

    let (outgoing, qp) = (net::connect(listener.local_addr())?, queues.create()?);
    let _client_thread = thread::spawn(move || -> rdma::Result<_> {
        let (mut qp, _server) = outgoing.establish(qp, b"")?;
        qp.post(SendRequest::new(b"hello over RDMA"))?;
        Ok(qp) // It must outlive its request.
    });

    let incoming = listener.accept()?;
    let mut qp = incoming.init(queues.create()?)?;
    qp.post_recv(pd.buffer(64)?, 0)?; // The queue owns the buffer now,
    let (_qp, _client) = incoming.establish(qp, b"")?;
    loop {
        let completion = cq.wait(Duration::from_secs(10))?.ok_or("timed out")?;
        completion.outcome()?;
        if let Some(message) = completion.into_buffer() {
            println!("{}", str::from_utf8(&message)?); // until a completion gives it back.
            return Ok(());
        }
    }
}

fn main() -> ExitCode {
    let result = hello(&env::args().nth(1).unwrap_or("sim:mlx5".into()));
    let result = result.inspect_err(|error| eprintln!("hello: {error}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
