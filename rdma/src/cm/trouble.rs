//! Refusing bad arguments, and explaining what the kernel or the peer refused.

use std::net::{SocketAddr, ToSocketAddrs};

use rdma_sys::Errno;
use rdma_sys::cm::{Id, NODE, reject_reason};

use crate::net::bad_address;
use crate::types::error::{Error, Result};

/// Tries each address that a name has. If none works, the error is the last one's, and that of an
/// address which could never work is the last resort.
pub(super) fn try_each<T>(
    operation: &'static str,
    addresses: impl ToSocketAddrs,
    check: impl Fn(SocketAddr) -> Result<()>,
    mut attempt: impl FnMut(SocketAddr) -> Result<T>,
) -> Result<T> {
    let mut failure = None;
    for mut address in addresses.to_socket_addrs().map_err(bad_address)? {
        address.set_ip(address.ip().to_canonical());
        match check_address(operation, address).and_then(|()| check(address)) {
            Err(error) => failure = failure.or(Some(error)),
            Ok(()) => match attempt(address) {
                Ok(value) => return Ok(value),
                Err(error) => failure = Some(error),
            },
        }
    }
    Err(failure.unwrap_or_else(|| bad_address(std::io::ErrorKind::NotFound.into())))
}

fn check_address(operation: &'static str, address: SocketAddr) -> Result<()> {
    let ip = address.ip();
    let reason = match address {
        // The kernel takes it for "any address", so a listener would be open to the whole network.
        _ if ip.is_loopback() => format!(
            "{ip} is a loopback address, which no RDMA device has (use the address of the \
             device's interface, or `rdma::net`)"
        ),
        _ if ip.is_multicast() => format!("{ip} is a multicast address (give one machine's)"),
        SocketAddr::V6(v6) if v6.ip().is_unicast_link_local() && v6.scope_id() == 0 => {
            format!(
                "{ip} is link-local (add the number that `ip link` gives its interface, as in {ip}%2)"
            )
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(operation, reason))
}

pub(super) fn within(limit: usize, data: &[u8]) -> Result<&[u8]> {
    match data.len() {
        length if length > limit => Err(Error::DataTooLong { length, limit }),
        _ => Ok(data),
    }
}

pub(super) fn new_id(operation: &'static str) -> Result<Id> {
    Id::new().map_err(|errno| {
        let reason = match errno {
            // The last two are a node that outlived its module.
            Errno::ENOENT | Errno::ENODEV | Errno::ENXIO => format!(
                "{NODE} is missing (run `modprobe rdma_ucm`; in a container, pass it in with \
                 --device; `rdma::net` works without it)"
            ),
            Errno::EACCES | Errno::EPERM => format!(
                "no permission to open {NODE} (it needs read and write access; in a container, \
                 pass it in with --device)"
            ),
            _ => return Error::system(operation, errno),
        };
        Error::Unsupported { operation, reason }
    })
}

/// Explains a refused command.
pub(super) fn refused(operation: &'static str, errno: Errno) -> Error {
    match errno {
        Errno::ENXIO | Errno::EIO => Error::DeviceGone { operation },
        Errno::EACCES => Error::invalid(
            operation,
            "the process has forked or changed its user since it began (call `bind` or `connect` \
             after that)",
        ),
        _ => Error::system(operation, errno),
    }
}

/// Explains why no path to `peer` was found.
pub(super) fn unreachable(operation: &'static str, peer: SocketAddr, errno: Errno) -> Error {
    let peer = peer.ip();
    let reason = match errno {
        Errno::ENXIO | Errno::EIO | Errno::EACCES | Errno::ENOMEM => {
            return refused(operation, errno);
        }
        Errno::ENODEV | Errno::EADDRNOTAVAIL => format!(
            "the route to {peer} does not leave by an RDMA device (`rdma link` lists their \
             interfaces; `rdma::net` can use any network)"
        ),
        _ => format!("{peer}: {errno} (check the address and the routes)"),
    };
    Error::Unreachable { reason }
}

/// Explains a rejection, which came from the peer's program or from its kernel.
pub(super) fn rejected(
    operation: &'static str,
    address: SocketAddr,
    code: i32,
    data: Vec<u8>,
) -> Error {
    let cause = match code {
        reject_reason::CONSUMER_DEFINED => return Error::rejected(data),
        reject_reason::INVALID_SERVICE_ID => return Error::NoListener { address },
        reject_reason::TIMEOUT => return Error::Disconnected { operation },
        reject_reason::STALE_CONNECTION => {
            "it still has a connection to this queue pair (wait a moment, or use a new queue pair)"
        }
        reject_reason::INVALID_GID => "it cannot find the way back (check its routes and GIDs)",
        reject_reason::INVALID_MTU => "it cannot use the path MTU (give both links the same MTU)",
        _ => "see the InfiniBand specification's list",
    };
    Error::Unreachable {
        reason: format!("the kernel at {address} refused, with reason {code}: {cause}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn explain(code: i32, data: &[u8]) -> Error {
        rejected("test", ([192, 0, 2, 1], 7).into(), code, data.to_vec())
    }

    #[test]
    fn a_rejection_keeps_its_bytes_and_prints_as_escaped_text() {
        let error = explain(reject_reason::CONSUMER_DEFINED, b"no\x1b[2J\xff\0\0");
        assert!(matches!(&error, Error::Rejected { data, .. } if data == b"no\x1b[2J\xff\0\0"));
        assert!(error.to_string().ends_with("\"no\\u{1b}[2J\u{fffd}\""));
    }

    #[test]
    fn a_refusal_by_the_peers_kernel_is_not_taken_for_its_programs() {
        let message = explain(reject_reason::INVALID_MTU, &[0; 148]).to_string();
        assert!(message.contains("reason 26") && message.contains("MTU"));
        assert!(explain(99, &[]).to_string().contains("reason 99"));
    }
}
