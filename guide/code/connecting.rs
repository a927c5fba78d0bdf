//! Connecting from an event loop of your own.

use crate::Result;
use crate::host::Host;
use rdma::net::{self, Progress};
use rdma::transport::Rc;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

/// Stands for your event loop: sleeps until a descriptor is readable, or until the deadline.
fn wait(files: &[BorrowedFd<'_>], deadline: Option<Instant>) -> Result {
    use rustix::event::{PollFd, PollFlags, poll};

    let mut files =
        Vec::from_iter(files.iter().map(|file| PollFd::new(file, PollFlags::IN)));
    let left = deadline.map(|end| end.saturating_duration_since(Instant::now()));
    poll(&mut files, left.map(TryInto::try_into).transpose()?.as_ref())?;
    Ok(())
}

pub fn run(name: &str) -> Result {
    let host = Host::open(name)?;
    // ANCHOR: event_loop
    let mut listener = net::Listener::bind("127.0.0.1:0")?;
    let outgoing = net::connect(listener.local_addr())?;
    let mut pending = vec![outgoing.start(host.queue_pair::<Rc>()?, b"the client")?];
    let mut connected = Vec::new();

    while connected.len() < 2 {
        let mut files = Vec::from_iter(pending.iter().map(AsFd::as_fd));
        files.push(listener.as_fd());
        let deadlines = pending.iter().filter_map(|end| end.deadline());
        wait(&files, deadlines.chain(listener.deadline()).min())?;

        while let Some(incoming) = listener.accept_timeout(Duration::ZERO)? {
            pending.push(incoming.start(host.queue_pair()?, b"the server")?);
        }
        for end in std::mem::take(&mut pending) {
            match end.advance()? {
                Progress::Pending(end) => pending.push(end),
                Progress::Done((qp, peer)) => {
                    println!("connected to {}", str::from_utf8(peer.data())?);
                    connected.push(qp);
                }
            }
        }
    }
    // ANCHOR_END: event_loop
    Ok(())
}
