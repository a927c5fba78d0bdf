//! Facts about this process and its network interfaces.
#![allow(unsafe_code)]

use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use crate::Errno;

/// How many bytes this process may pin, or `None` for no limit. `CAP_IPC_LOCK` overrides it.
pub fn memlock_limit() -> Option<u64> {
    getrlimit(Resource::Memlock).current
}

/// Whether it has `CAP_IPC_LOCK` in the first user namespace, the only one where that counts.
pub fn may_pin_any_memory() -> bool {
    let is_capable =
        capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    let users = fs::read_to_string("/proc/self/uid_map");
    is_capable
        && users.map_or(true, |map| {
            map.split_whitespace().eq(["0", "0", "4294967295"])
        })
}

/// The locked-memory limit, if pinning `bytes` more would pass it. A device that has run out of
/// objects gives the same `ENOMEM`.
pub fn limit_passed_by(bytes: usize) -> Option<u64> {
    /// A range may straddle two more pages than it fills, and a queue also pins a doorbell record.
    const EXTRA_PAGES: usize = 3;
    let limit = memlock_limit().filter(|_| !may_pin_any_memory())?;
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let pinned = status.lines().find_map(|line| {
        let kibibytes = line.strip_prefix("VmPin:")?.strip_suffix("kB")?;
        Some(kibibytes.trim().parse::<u64>().ok()? << 10)
    });
    let needed = bytes.saturating_add(EXTRA_PAGES * crate::page_size()) as u64;
    let fits = pinned.is_some_and(|pinned| pinned.saturating_add(needed) <= limit);
    (!fits).then_some(limit)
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
