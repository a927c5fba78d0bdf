//! The server's end.

use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use rdma_sys::Errno;
use rdma_sys::cm::{Event, Greeting, Id};

use super::handshake::{Handshake, at_either_end};
use super::route::Route;
use super::trouble::{new_id, refused, try_each};
use super::{Bound, Established};
use crate::net::DEFAULT_TIMEOUT;
use crate::types::error::{Error, Result};
use crate::types::state::{CanConnect, Receives, Reset};
use crate::types::transport::Rc;
use crate::types::util::Deadline;
use crate::verbs::qp::{QueuePair, Retries};

const LISTEN: &str = "listen for clients";
const ACCEPT: &str = "accept a client";

/// A port on which clients ask for connections. Those that it has accepted outlive it.
///
/// ```no_run
/// let mut listener = rdma::cm::Listener::bind("0.0.0.0:7471")?;
/// let incoming = listener.accept()?;
/// if !incoming.data().starts_with(b"a password\0") {
///     incoming.reject("wrong password")?;
/// }
/// # Ok::<(), rdma::Error>(())
/// ```
#[derive(Debug)]
pub struct Listener {
    id: Id,
    address: SocketAddr,
    timeout: Duration,
    is_device_gone: bool,
}

/// A client's request, to [`establish`](Self::establish) or [`reject`](Self::reject). Dropping it
/// rejects it with no reason.
///
/// `establish` waits for one more answer from the client, for up to the listener's
/// [timeout](Listener::set_timeout). A server that must not wait on any one client calls it on the
/// connection's own thread.
#[derive(Debug)]
#[must_use = "there is no RDMA connection until `establish`"]
pub struct Incoming(Handshake);

impl Listener {
    /// Listens at `address`. `0.0.0.0` stands for the IPv4 addresses of every device, and `[::]`
    /// for those of both versions, unless `net.ipv6.bindv6only` is set. Port 0 asks for any free one.
    ///
    /// # Errors
    /// The name does not resolve, the kernel's connection manager is
    /// [missing](Error::Unsupported), or the address is in use or not an RDMA device's.
    #[doc(alias = "rdma_bind_addr", alias = "rdma_listen")]
    pub fn bind(address: impl ToSocketAddrs) -> Result<Self> {
        try_each(LISTEN, address, |_| Ok(()), Self::bind_one)
    }

    fn bind_one(address: SocketAddr) -> Result<Self> {
        let id = new_id(LISTEN)?;
        id.listen(address).map_err(|errno| {
            let reason = match errno {
                Errno::EADDRINUSE => {
                    return Error::InUse {
                        operation: LISTEN,
                        reason: "the address is in use (stop the other server, or choose another port)",
                    };
                }
                Errno::ENODEV | Errno::EADDRNOTAVAIL => format!(
                    "no RDMA device has the address {} (`rdma link` lists their interfaces; \
                     0.0.0.0 and :: stand for them all)",
                    address.ip()
                ),
                Errno::EACCES => format!(
                    "port {} needs CAP_NET_BIND_SERVICE (choose one from 1024 up)",
                    address.port()
                ),
                _ => return refused(LISTEN, errno),
            };
            Error::invalid(LISTEN, reason)
        })?;
        let bound = id.route().map_err(|errno| refused(LISTEN, errno))?;
        Ok(Self {
            id,
            address: bound.src_addr.into(),
            timeout: DEFAULT_TIMEOUT,
            is_device_gone: false,
        })
    }

    /// Where it listens.
    #[doc(alias = "rdma_get_local_addr", alias = "rdma_get_src_port")]
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Sets how long a client has to confirm the connection. The default is 10 seconds.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// Waits for the next request, passing over those whose clients have given up.
    ///
    /// # Errors
    /// The process is out of descriptors or memory: one client is then rejected, and the listener
    /// can be used again. Or the device that has its address [was removed](Error::DeviceGone).
    #[doc(alias = "rdma_get_request", alias = "RDMA_CM_EVENT_CONNECT_REQUEST")]
    pub fn accept(&mut self) -> Result<Incoming> {
        loop {
            if let Some(incoming) = self.accept_timeout(Duration::MAX)? {
                return Ok(incoming);
            }
        }
    }

    /// As [`accept`](Self::accept), but gives `None` after `timeout`.
    ///
    /// # Errors
    /// As for [`accept`](Self::accept).
    pub fn accept_timeout(&mut self, timeout: Duration) -> Result<Option<Incoming>> {
        let (deadline, failed) = (Deadline::after(timeout), |errno| refused(ACCEPT, errno));
        while !self.is_device_gone {
            match self.id.event().map_err(failed)? {
                Some(Event::Request { id, greeting }) => match self.admit(id, greeting) {
                    Ok(incoming) => return Ok(Some(incoming)),
                    // The client has withdrawn, or the device that it came by has gone.
                    Err(Errno::EINVAL | Errno::ENXIO | Errno::EIO) => {}
                    Err(errno) => return Err(failed(errno)),
                },
                Some(event) => self.is_device_gone = event == Event::DeviceRemoved,
                None if deadline.has_passed() => return Ok(None),
                None => {
                    rdma_sys::wait_readable(self.as_fd(), deadline.left()).map_err(failed)?;
                }
            }
        }
        Err(Error::DeviceGone { operation: ACCEPT })
    }

    fn admit(&self, id: u32, greeting: Greeting) -> Result<Incoming, Errno> {
        let id = self.id.adopt(id)?;
        Ok(Incoming(Handshake {
            route: Route::of(&id)?,
            id: Arc::new(id),
            greeting: Some(greeting),
            timeout: self.timeout,
        }))
    }
}

/// Readable when [`accept_timeout`](Listener::accept_timeout) may have something to give at once.
impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.id.as_fd()
    }
}

impl AsRawFd for Listener {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl Incoming {
    /// What the client gave to its `establish`, padded with zeros to
    /// [`MAX_REQUEST_DATA`](super::MAX_REQUEST_DATA).
    #[doc(alias = "private_data")]
    pub fn data(&self) -> &[u8] {
        let request = self.0.greeting.as_ref();
        request.map_or(&[], |request| &request.data)
    }

    /// Turns the client down. Its error is [`Rejected`](Error::Rejected), with `reason`, which can
    /// be text or bytes.
    ///
    /// # Errors
    /// `reason` is longer than [`MAX_REJECT_DATA`](super::MAX_REJECT_DATA), or the client has left.
    /// It gets no connection in either case.
    #[doc(alias = "rdma_reject")]
    pub fn reject(self, reason: impl AsRef<[u8]>) -> Result<()> {
        self.0.reject(reason.as_ref())
    }

    at_either_end!("rdma_accept", "MAX_ACCEPT_DATA");
}
