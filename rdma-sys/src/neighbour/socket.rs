//! The two sockets that the standard library cannot make.
#![allow(unsafe_code)]

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::os::fd::{AsRawFd, FromRawFd};

use crate::Errno;

/// A netlink socket. The kernel answers a request before `write` returns, so it never blocks.
pub fn netlink(protocol: i32) -> Result<File, Errno> {
    let kind = libc::SOCK_RAW | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: the call takes no pointer, and nothing else owns the descriptor that it returns.
    unsafe {
        let socket = libc::socket(libc::AF_NETLINK, kind, protocol);
        Ok(File::from_raw_fd(Errno::check(socket)?))
    }
}

/// Makes the kernel resolve `hop`, by sending an empty datagram to its discard port. Asking
/// through rtnetlink would need `CAP_NET_ADMIN`.
pub fn provoke_resolution(interface: u32, hop: IpAddr) -> Result<(), Errno> {
    const DISCARD_PORT: u16 = 9;
    let any: IpAddr = match hop {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0))?;
    socket.set_nonblocking(true)?;
    for (option, value) in [(libc::SO_BINDTOIFINDEX, interface), (libc::SO_DONTROUTE, 1)] {
        let (file, length) = (socket.as_raw_fd(), size_of_val(&value) as _);
        let value = (&raw const value).cast();
        // SAFETY: both options are integers, and `value` points to one.
        Errno::check(unsafe { libc::setsockopt(file, libc::SOL_SOCKET, option, value, length) })?;
    }
    // This fails while the interface's own address is still tentative; the caller tries again.
    let _ = socket.send_to(&[], (hop, DISCARD_PORT));
    Ok(())
}
