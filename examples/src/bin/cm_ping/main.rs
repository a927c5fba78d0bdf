//! Connects through the kernel's connection manager, then echoes data by READ and WRITE. Its peer
//! can be itself or `rping`.
#![forbid(unsafe_code)]

mod link;
mod options;
mod protocol;

use anyhow::Result;
use link::{Link, Resources};
use options::Options;
use rdma::cm;
use rdma_examples::output;
use rdma_examples::output::note;
use std::{io, process::ExitCode};

fn main() -> ExitCode {
    let options = Options::from_arguments();
    let run = if options.server { server } else { client };
    output::exit_code(
        run(&options).or_else(|error| match error.downcast_ref::<io::Error>() {
            // The reader has had enough, as `head` does.
            Some(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            _ => Err(error),
        }),
    )
}

fn server(options: &Options) -> Result<()> {
    let mut listener = cm::Listener::bind(options.socket_address())?;
    listener.set_timeout(options.timeout);
    note(format_args!("listening at {}", listener.local_addr()));
    let incoming = listener.accept()?;
    // Later clients are told at once that nothing listens.
    drop(listener);

    // The client's address decides the device.
    let resources = Resources::open(incoming.device_name())?;
    let mut qp = incoming.init(resources.queue_pair()?)?;
    qp.post_recv(resources.message_buffer()?, 0)?;
    let (qp, peer) = incoming.establish(qp, &[])?;

    let pings = protocol::echo(&mut Link::new(resources, qp, &peer, options), options)?;
    note(format_args!("echoed {pings} pings from {}", peer.addr()));
    Ok(())
}

fn client(options: &Options) -> Result<()> {
    let mut route = cm::Options::builder().timeout(options.timeout).build();
    if let Some(source) = options.source {
        route = route.with_source(source);
    }
    let outgoing = cm::connect_with(options.socket_address(), &route)?;

    let resources = Resources::open(outgoing.device_name())?;
    let mut qp = outgoing.init(resources.queue_pair()?)?;
    qp.post_recv(resources.message_buffer()?, 0)?;
    let (qp, peer) = outgoing.establish(qp, &[])?;

    // Dropping the queue pair, with the link, disconnects.
    protocol::ping(&mut Link::new(resources, qp, &peer, options), options)?;
    note(format_args!(
        "{} pings came back from {}",
        options.count,
        peer.addr()
    ));
    Ok(())
}
