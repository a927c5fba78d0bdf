//! Explaining what the connection manager or the peer refused.

use std::net::SocketAddr;

use rdma_sys::Errno;
use rdma_sys::cm::{NODE, reject_reason};

use crate::connect::throttle::is_shortage;
use crate::connect::{CONNECT, ESTABLISH};
use crate::types::error::Error;

/// Explains why no identifier could be made.
pub(super) fn cannot_open(operation: &'static str, errno: Errno) -> Error {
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
        _ => return refused(operation, errno),
    };
    Error::Unsupported { operation, reason }
}

/// Explains what any command can be refused for.
pub(super) fn refused(operation: &'static str, errno: Errno) -> Error {
    match errno {
        Errno::ENXIO | Errno::ENODEV => Error::DeviceGone { operation },
        Errno::EACCES => Error::invalid(
            operation,
            "the process has forked or changed its user since it began (call `bind` or `connect` \
             after that)",
        ),
        Errno::ENOSYS | Errno::EOPNOTSUPP => Error::Unsupported {
            operation,
            reason: "the device has no connection manager (connect it with `rdma::net`)".to_owned(),
        },
        _ if is_shortage(errno) => Error::system(operation, errno),
        _ => Error::invalid(
            operation,
            format!("the connection manager refused: {errno}"),
        ),
    }
}

/// The kernel answers `EINVAL` to a step of a handshake that the peer has withdrawn from.
pub(super) fn overtaken(operation: &'static str, errno: Errno) -> Error {
    match errno {
        Errno::EINVAL => Error::Disconnected { operation },
        _ => refused(operation, errno),
    }
}

pub(super) fn no_device_has(operation: &'static str, address: SocketAddr) -> Error {
    let reason = format!(
        "no RDMA device has the address {} (`rdma link` lists their interfaces; 0.0.0.0 and :: \
         stand for them all)",
        address.ip()
    );
    Error::invalid(operation, reason)
}

/// Explains why the routing table gave no RDMA device for `peer`.
pub(super) fn no_route(peer: SocketAddr, errno: Errno) -> Error {
    let peer = peer.ip();
    let reason = match errno {
        _ if is_shortage(errno) => return Error::system(CONNECT, errno),
        Errno::ENODEV => format!(
            "the route to {peer} does not leave by an RDMA device (`rdma link` lists their \
             interfaces; `rdma::net` can use any network)"
        ),
        Errno::EADDRNOTAVAIL => format!(
            "this machine has no address to send to {peer} from, or no free port (check \
             `ip route get {peer}`)"
        ),
        // What routes of the kinds `prohibit` and `blackhole` give.
        Errno::EACCES | Errno::EINVAL => {
            format!("a route forbids sending to {peer} (check `ip route get {peer}`)")
        }
        _ => format!("{peer}: {errno} (check the address and the routes)"),
    };
    Error::Unreachable { reason }
}

/// Explains why no path was found, or no request sent, once the device was known.
pub(super) fn no_path(peer: SocketAddr, errno: Errno) -> Error {
    let peer = peer.ip();
    let reason = match errno {
        Errno::ENXIO | Errno::EACCES | Errno::ENOMEM | Errno::ENOSYS => {
            return refused(ESTABLISH, errno);
        }
        Errno::EAGAIN => "the port knows no subnet manager (start one, such as opensm)".to_owned(),
        Errno::ENODEV | Errno::ENOENT | Errno::ENODATA => {
            format!("the interface or the address that reached {peer} has gone (connect again)")
        }
        Errno::EINVAL => format!(
            "there is no path to {peer} (check that the port is up; on InfiniBand, that the subnet \
             manager knows both ends, in one partition; on Ethernet, that the link's MTU is at \
             least 352)"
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
    const RESET: i32 = -Errno::ECONNRESET.0;
    const REFUSED: i32 = -Errno::ECONNREFUSED.0;
    let cause = match code {
        reject_reason::CONSUMER_DEFINED => return Error::rejected(data),
        // iWARP gives an error number. Some cards give the second for a rejection too.
        RESET => return Error::rejected(data),
        REFUSED if data.iter().any(|&byte| byte != 0) => return Error::rejected(data),
        REFUSED | reject_reason::INVALID_SERVICE_ID => return Error::NoListener { address },
        reject_reason::TIMEOUT => return Error::Disconnected { operation },
        reject_reason::STALE_CONNECTION => {
            "its program keeps an earlier connection to a queue pair of this number (have it drop \
             connections whose peer has gone, or use another queue pair)"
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
