//! Connecting RC and UC queue pairs by socket address, with TCP carrying the introductions.
//!
//! A client calls [`connect`], and a server [`Listener::accept`]. Each then does the same three
//! things with a queue pair of its own making: `init` it, post receives, and `establish` the
//! connection. Neither end returns from `establish` before the other can receive, so the first
//! message is never too early.
//!
//! ```
//! use std::time::Duration;
//!
//! use rdma::{Device, RecvCaps, SendCaps, SendRequest, net, transport::Rc};
//!
//! let device = Device::open("sim:mlx5")?;
//! let (pd, mut cq) = (device.protection_domain()?, device.completion_queue(256)?);
//! let builder = pd.queue_pair::<Rc>().send(&cq, SendCaps::default()).recv(&cq, RecvCaps::default());
//! let (client_qp, server_qp) = (builder.create()?, builder.create()?);
//!
//! let mut listener = net::Listener::bind("127.0.0.1:0")?;
//! let address = listener.local_addr();
//! let client = std::thread::spawn(move || {
//!     let (mut qp, _server) = net::connect(address)?.establish(client_qp, b"a password")?;
//!     qp.post(SendRequest::new(b"hello"))?;
//!     rdma::Result::<_>::Ok(qp)
//! });
//!
//! let incoming = listener.accept()?;
//! assert_eq!(incoming.data(), b"a password");
//! let mut qp = incoming.init(server_qp)?;
//! qp.post_recv(pd.buffer(64)?, 0)?;
//! let (_qp, peer) = incoming.establish(qp, b"welcome")?;
//! for _ in 0..2 {
//!     cq.wait(Duration::from_secs(10))?.ok_or("timed out")?.outcome()?;
//! }
//!
//! drop(client.join());
//! assert!(peer.wait_until_gone(Duration::from_secs(10))?);
//! # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
//! ```
//!
//! # Noticing that the peer has gone
//!
//! RDMA itself tells a receiver nothing when its peer dies. So the queue pair keeps the TCP stream,
//! at the cost of one descriptor, and closes it when it is dropped, reset or moved to the error
//! state. The other end's [`Peer`] sees that, as it sees the end of the process, or about 25 seconds
//! in which the machine does not answer.
//!
//! # Trust
//!
//! The exchange is neither encrypted nor authenticated, and no more is RDMA. A client names the
//! address that the server's queue pair will send to.

#[doc(hidden)]
pub mod frame;

mod handshake;
mod listener;
mod lobby;
mod outgoing;
mod peer;
mod wire;

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

pub(crate) use handshake::Handshake;
pub use listener::{Incoming, Listener};
pub(crate) use lobby::Lobby;
pub use outgoing::{Outgoing, connect, connect_timeout};
pub use peer::Peer;

use crate::types::error::{Error, Refused, Result};
use crate::types::state::{Init, Reset, Rts, State};
use crate::verbs::qp::QueuePair;

/// How many bytes of data a request, its answer or a rejection can carry.
pub const MAX_DATA: usize = 1024;

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn resolve(address: impl ToSocketAddrs) -> Result<Vec<SocketAddr>> {
    Ok(address.to_socket_addrs().map_err(bad_address)?.collect())
}

pub(crate) fn no_address() -> Error {
    bad_address(ErrorKind::NotFound.into())
}

pub(crate) fn bad_address(error: io::Error) -> Error {
    let reason = format!("{error} (give a host and a port, as in \"192.0.2.1:7471\")");
    Error::invalid("resolve the address", reason)
}

/// A queue pair in Init, or an error that holds it in Reset.
type Bound<T, R> = Result<QueuePair<T, Init, R>, Refused<QueuePair<T, Reset, R>>>;

/// A connected queue pair and its peer, or an error that holds the queue pair in Reset.
type Established<T, S, R> =
    Result<(QueuePair<T, Rts<<S as State>::Mtu>, R>, Peer), Refused<QueuePair<T, Reset, R>>>;
