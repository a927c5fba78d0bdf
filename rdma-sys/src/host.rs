//! Facts about this process and its network interfaces.
#![allow(unsafe_code)]

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use rustix::process::{Resource, getrlimit};

use crate::Errno;

/// How many bytes this process may pin, or `None` for no limit. `CAP_IPC_LOCK` overrides it.
pub fn memlock_limit() -> Option<u64> {
    getrlimit(Resource::Memlock).current
}

/// A network interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    /// The link MTU, in bytes.
    pub mtu: u32,
}

/// The interface that has `index` in this network namespace; `ENODEV` if none has.
pub fn interface(index: u32) -> Result<Interface, Errno> {
    // Any socket answers interface requests. Unlike sysfs, it is always of our own namespace.
    let socket = UnixDatagram::unbound()?;
    // SAFETY: all zeros is a valid `ifreq`. Both requests stay within it, and the second fills in
    // the member that is read.
    let (name, mtu) = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_ifru.ifru_ifindex = index.cast_signed();
        for command in [libc::SIOCGIFNAME, libc::SIOCGIFMTU] {
            Errno::check(libc::ioctl(
                socket.as_raw_fd(),
                command as _,
                &raw mut request,
            ))?;
        }
        (request.ifr_name, request.ifr_ifru.ifru_mtu)
    };
    let name = zerocopy::IntoBytes::as_bytes(&name)
        .split(|&byte| byte == 0)
        .next();
    let name = String::from_utf8_lossy(name.unwrap_or_default()).into_owned();
    Ok(Interface {
        name,
        mtu: mtu.cast_unsigned(),
    })
}
