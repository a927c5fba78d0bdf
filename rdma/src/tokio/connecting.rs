//! The driver that waits for listeners and handshakes on the runtime.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::TcpStream;

use super::address::{ToSocketAddrs, resolve};
use super::unblock;
use crate::connect::{self, Handshake, OrReset, Peer, RETRY_DELAY, Setup, Step, Terms, cm, tcp};
use crate::types::error::Result;
use crate::types::state::Receives;
use crate::types::transport::Connected;
use crate::verbs::qp::{AnyQueuePair, Retries};

/// On the runtime's clock, which a test can pause.
fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// It may return early. Registering for one wait takes no descriptor, and leaves nothing behind.
async fn wait(file: &(impl AsFd + Sync), deadline: Option<Instant>) {
    let readable = async {
        #[allow(deprecated, reason = "the borrow keeps the descriptor open")]
        let registered = AsyncFd::with_interest(file.as_fd(), Interest::READABLE);
        match registered {
            Ok(file) if file.readable().await.is_ok() => {}
            // The kernel is short of memory, or the runtime is shutting down.
            _ => tokio::time::sleep(RETRY_DELAY).await,
        }
    };
    match deadline {
        Some(end) => drop(tokio::time::timeout_at(end.into(), readable).await),
        None => readable.await,
    }
}

/// Tries each address that a name has. If none works, the error is the last one's.
pub(crate) async fn dial(address: impl ToSocketAddrs, setup: &Setup) -> Result<Handshake> {
    let mut dialled = Err(connect::no_address());
    for address in setup.servers(resolve(address).await?)? {
        dialled = match setup {
            Setup::Tcp { timeout } => dial_tcp(address, *timeout).await,
            Setup::Cm(options) => dial_cm(address, options).await,
        };
        if dialled.is_ok() {
            break;
        }
    }
    dialled
}

async fn dial_tcp(address: SocketAddr, timeout: Duration) -> Result<Handshake> {
    let stream = match tokio::time::timeout(timeout, TcpStream::connect(address)).await {
        Ok(stream) => stream.and_then(TcpStream::into_std),
        Err(_) => Err(ErrorKind::TimedOut.into()),
    };
    tcp::dialled(stream, address, timeout)
}

async fn dial_cm(address: SocketAddr, options: &cm::Options) -> Result<Handshake> {
    let resolver = cm::Resolver::start(address, options, now())?;
    loop {
        match resolver.advance(now())? {
            Some(handshake) => return Ok(handshake),
            None => wait(&resolver, resolver.deadline()).await,
        }
    }
}

pub(crate) async fn bind(address: impl ToSocketAddrs, setup: &Setup) -> Result<connect::Listener> {
    connect::Listener::bind(resolve(address).await?, setup)
}

/// Dropping the future loses no request.
pub(crate) async fn accept(listener: &mut connect::Listener) -> Result<Handshake> {
    tokio::task::coop::consume_budget().await;
    loop {
        match listener.advance(now())? {
            Some(request) => return Ok(request),
            None => wait(listener, listener.deadline()).await,
        }
    }
}

/// Connects `qp`, and gives the peer's terms if both ends sent theirs.
///
/// `admit` runs once the queue pair is in Init, before the peer has heard anything. At a server it
/// gets the client's terms. It gives this end's, and its error is sent to the peer. After a later
/// failure, what it gave is dropped once the queue pair has been reset.
pub(crate) async fn establish<T: Connected, R: Receives, A>(
    mut handshake: Handshake,
    mut qp: AnyQueuePair<T, R>,
    data: &[u8],
    retries: Retries,
    admit: impl FnOnce(&mut AnyQueuePair<T, R>, Option<Terms>) -> Result<(A, Option<Terms>)>,
) -> OrReset<(A, AnyQueuePair<T, R>, Peer, Option<Terms>), T, R> {
    let bound = handshake.bind(&mut qp);
    let (admission, terms) = match bound.and_then(|()| admit(&mut qp, handshake.terms())) {
        Ok(admitted) => admitted,
        Err(error) => return Err(handshake.fail(qp, error)),
    };
    // Declared after the admission, so that dropping the future drops the queue pair first.
    let mut qp = qp;
    let mut outcome = handshake.begin(&qp, data, terms, retries);
    loop {
        outcome = match outcome.and_then(|()| handshake.advance(&mut qp, now())) {
            Ok(Step::Done(peer, terms)) => return Ok((admission, qp, peer, terms)),
            Err(error) => return Err(handshake.fail(qp, error)),
            Ok(Step::Wait) => {
                wait(&handshake, handshake.deadline()).await;
                Ok(())
            }
            // The software NIC never blocks, and another thread would make a test's order vary.
            Ok(Step::Join) if qp.protection_domain().device().info().is_software() => {
                handshake.join(&mut qp)
            }
            Ok(Step::Join) => {
                let joined;
                (joined, handshake, qp) =
                    unblock(move || (handshake.join(&mut qp), handshake, qp)).await;
                joined
            }
        };
    }
}
