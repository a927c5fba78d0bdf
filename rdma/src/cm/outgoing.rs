//! The client's end.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use super::handshake::{Handshake, at_either_end, kernel_timeout, next_step};
use super::route::Route;
use super::trouble::{new_id, refused, try_each, unreachable};
use super::{Bound, Established};
use crate::net::DEFAULT_TIMEOUT;
use crate::types::error::{Error, Result};
use crate::types::state::{CanConnect, Receives, Reset};
use crate::types::transport::Rc;
use crate::verbs::qp::{QueuePair, Retries};

const CONNECT: &str = "connect to the server";

/// The way to a server, which hears nothing until [`establish`](Self::establish). See the
/// [module](super)'s example.
#[derive(Debug)]
#[must_use = "there is no RDMA connection until `establish`"]
pub struct Outgoing(Handshake);

/// Finds the device that reaches a server, allowing 10 seconds for each answer. Whether anything
/// listens there shows only in [`establish`](Outgoing::establish).
///
/// # Errors
/// The name does not resolve, the kernel's connection manager is [missing](Error::Unsupported), no
/// RDMA device [leads there](Error::Unreachable), or the machine
/// [does not answer](Error::TimedOut).
#[doc(alias = "rdma_resolve_addr", alias = "rdma_resolve_route")]
pub fn connect(address: impl ToSocketAddrs) -> Result<Outgoing> {
    connect_timeout(address, DEFAULT_TIMEOUT)
}

/// As [`connect`], allowing `timeout` to find each address that a name has, and again for the path
/// and for the server's answer. The kernel stops asking a silent server after a minute or more,
/// whatever the timeout.
///
/// # Errors
/// As for [`connect`].
pub fn connect_timeout(address: impl ToSocketAddrs, timeout: Duration) -> Result<Outgoing> {
    let resolve = |address| resolve(address, timeout).map(Outgoing);
    try_each(CONNECT, address, check_is_a_server, resolve)
}

fn check_is_a_server(address: SocketAddr) -> Result<()> {
    if address.ip().is_unspecified() {
        let reason = format!(
            "{} is only for listening (give the address of the server's RDMA interface)",
            address.ip()
        );
        return Err(Error::invalid(CONNECT, reason));
    }
    Ok(())
}

fn resolve(address: SocketAddr, timeout: Duration) -> Result<Handshake> {
    let id = new_id(CONNECT)?;
    id.resolve_address(address, kernel_timeout(timeout))
        .map_err(|errno| unreachable(CONNECT, address, errno))?;
    next_step(&id, CONNECT, address, timeout)?;
    Ok(Handshake {
        route: Route::of(&id).map_err(|errno| refused(CONNECT, errno))?,
        id: Arc::new(id),
        greeting: None,
        timeout,
    })
}

impl Outgoing {
    at_either_end!("rdma_connect", "MAX_REQUEST_DATA");
}
