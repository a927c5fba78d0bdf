//! The driver that waits on the calling thread.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::{
    Establishing, Handshake, Joined, Listener, OrReset, Progress, RETRY_DELAY, Setup, cm, resolve,
    tcp, try_each,
};
use crate::types::error::Result;
use crate::types::state::{CanConnect, Receives};
use crate::types::transport::Connected;

/// It may return early.
fn wait(file: impl AsFd, deadline: Option<Instant>) {
    let left = deadline.map(|end| end.saturating_duration_since(Instant::now()));
    // The kernel refuses only for lack of memory, which passes.
    if rdma_sys::wait_readable(file.as_fd(), left).is_err() {
        std::thread::sleep(RETRY_DELAY);
    }
}

pub(crate) fn dial(address: impl ToSocketAddrs, setup: &Setup) -> Result<Handshake> {
    try_each(setup.servers(resolve(address)?)?, |address| match setup {
        Setup::Tcp { timeout } => dial_tcp(address, *timeout),
        Setup::Cm(options) => dial_cm(address, options),
    })
}

fn dial_tcp(address: SocketAddr, timeout: Duration) -> Result<Handshake> {
    let stream = match timeout {
        Duration::ZERO => Err(ErrorKind::TimedOut.into()),
        _ => TcpStream::connect_timeout(&address, timeout),
    };
    tcp::dialled(stream, address, timeout)
}

fn dial_cm(address: SocketAddr, options: &cm::Options) -> Result<Handshake> {
    let resolver = cm::Resolver::start(address, options, Instant::now())?;
    loop {
        match resolver.advance(Instant::now())? {
            Some(handshake) => return Ok(handshake),
            None => wait(&resolver, resolver.deadline()),
        }
    }
}

pub(crate) fn accept(listener: &mut Listener, timeout: Duration) -> Result<Option<Handshake>> {
    let end = Instant::now().checked_add(timeout);
    loop {
        let now = Instant::now();
        let request = listener.advance(now)?;
        if request.is_some() || end.is_some_and(|end| now >= end) {
            return Ok(request);
        }
        wait(&*listener, listener.deadline().into_iter().chain(end).min());
    }
}

pub(crate) fn establish<T: Connected, S: CanConnect, R: Receives>(
    mut establishing: Establishing<T, S, R>,
) -> OrReset<Joined<T, S, R>, T, R> {
    loop {
        establishing = match establishing.advance()? {
            Progress::Pending(establishing) => establishing,
            Progress::Done(joined) => return Ok(joined),
        };
        wait(&establishing, establishing.deadline());
    }
}
