//! Connecting RC queue pairs by socket address, through the kernel's connection manager (rdma_cm).
//!
//! The peer can be any program that uses librdmacm, or a service in the kernel. The steps and their
//! names are those of [`net`](crate::net), with one difference: here the address decides the device,
//! so ask which it is before making the queue pair.
//!
//! ```no_run
//! use rdma::{Device, RecvCaps, SendCaps, SendRequest, cm, transport::Rc};
//!
//! // A server has `cm::Listener::bind("0.0.0.0:7471")?.accept()?` in place of this line.
//! let outgoing = cm::connect("192.0.2.1:7471")?;
//!
//! let device = Device::open(outgoing.device_name())?;
//! let (pd, cq) = (device.protection_domain()?, device.completion_queue(256)?);
//! let builder = pd.queue_pair::<Rc>().send(&cq, SendCaps::default()).recv(&cq, RecvCaps::default());
//!
//! let mut qp = outgoing.init(builder.create()?)?;
//! qp.post_recv(pd.buffer(64)?, 0)?;
//! let (mut qp, server) = outgoing.establish(qp, b"a password")?;
//! println!("{} says {:?}", server.addr(), server.data());
//! qp.post(SendRequest::new(b"hello"))?;
//! # Ok::<(), rdma::Error>(())
//! ```
//!
//! # How it differs from `net`
//!
//! | | `cm` | [`net`](crate::net) |
//! |---|---|---|
//! | Needs | the `rdma_ucm` module, and a real device or Soft-RoCE | nothing |
//! | Addresses | those of the device's own interface (on InfiniBand, IPoIB's), so never loopback | any |
//! | Ports | a space of their own, apart from TCP's | TCP's |
//! | Private data | 56, 196 or 148 bytes, and it arrives padded with zeros | 1,024 bytes, as sent |
//! | Path MTU | that of the client's route; a server with less rejects it | the smaller of the two |
//!
//! The manager also chooses the PSNs and the source address, so those given to the queue pair are
//! not used. A traffic class, service level or flow label that its [address](crate::LocalAddress)
//! sets replaces the route's, and a client's traffic class is the server's default too.
//!
//! # Disconnecting
//!
//! The connection belongs to the queue pair, at the cost of one descriptor. It ends when that is
//! dropped, reset or [moved to the error state](crate::QueuePair::into_errored), or when its process
//! ends, and the other end's [`Peer`] sees so. A machine that has crashed tells nobody: that shows
//! only when a request to it [fails](crate::Cause::RetriesExceeded).
#![doc(alias = "rdma_cm", alias = "librdmacm", alias = "rdma_disconnect")]

mod handshake;
mod listener;
mod outgoing;
mod peer;
mod route;
mod trouble;

pub use listener::{Incoming, Listener};
pub use outgoing::{Outgoing, connect, connect_timeout};
pub use peer::Peer;

use crate::types::error::{Refused, Result};
use crate::types::state::{Init, Reset, Rts, State};
use crate::types::transport::Rc;
use crate::verbs::qp::QueuePair;

/// How many bytes of data a client's request can carry: 56.
pub const MAX_REQUEST_DATA: usize = rdma_sys::cm::REQUEST_DATA;

/// How many bytes of data a server's answer can carry: 196.
pub const MAX_ACCEPT_DATA: usize = rdma_sys::cm::REPLY_DATA;

/// How many bytes of data a rejection can carry: 148.
pub const MAX_REJECT_DATA: usize = rdma_sys::cm::REJECT_DATA;

/// A queue pair that takes receives, or an error that holds it in Reset.
type Bound<R> = Result<QueuePair<Rc, Init, R>, Refused<QueuePair<Rc, Reset, R>>>;

/// A connected queue pair and its peer, or an error that holds the queue pair in Reset.
type Established<S, R> =
    Result<(QueuePair<Rc, Rts<<S as State>::Mtu>, R>, Peer), Refused<QueuePair<Rc, Reset, R>>>;
