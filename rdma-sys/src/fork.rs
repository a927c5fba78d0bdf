//! Whether a `fork` leaves the parent the pages that a device uses.
//!
//! An older kernel shares pinned pages with the child like any others. The parent's next write then
//! moves it to a copy, and the device goes on using the original.

use std::sync::LazyLock;

use crate::abi::cm::netlink;
use crate::neighbour::netlink::{ask, value};
use crate::neighbour::socket;
use crate::sysfs::decimal;

/// Which pinned pages the kernel copies for the child at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyOnFork {
    None,
    /// All but huge pages.
    SmallPages,
    All,
}

impl CopyOnFork {
    pub fn of_host() -> Self {
        static HOST: LazyLock<CopyOnFork> = LazyLock::new(|| {
            let release = rustix::system::uname();
            CopyOnFork::of(&release.release().to_string_lossy(), is_announced)
        });
        *HOST
    }

    /// The kernel began to announce it only later, but so do older ones that it was ported to.
    fn of(release: &str, is_announced: impl FnOnce() -> bool) -> Self {
        let mut numbers = release.split(['.', '-']).map(decimal::<u32>);
        let version = [(); 2].map(|()| numbers.next().flatten().unwrap_or(0));
        if version >= [5, 12] || is_announced() {
            Self::All
        } else if version >= [5, 9] {
            Self::SmallPages
        } else {
            Self::None
        }
    }
}

fn is_announced() -> bool {
    const CLIENT_SHIFT: u16 = 10;
    let kind = netlink::NL_NLDEV << CLIENT_SHIFT | netlink::NLDEV_CMD_SYS_GET;
    let answer = socket::netlink(libc::NETLINK_RDMA).and_then(|file| ask(&file, kind, (), &[]));
    answer.is_ok_and(|((), all)| value(&all, netlink::NLDEV_SYS_ATTR_COPY_ON_FORK) == Some(1_u8))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_decides_unless_an_older_kernel_announces_it() {
        for (release, is_announced, expected) in [
            ("6.1.0-59-amd64", false, CopyOnFork::All),
            ("5.12-rc1", false, CopyOnFork::All),
            ("5.10.0-60.18.0.50.oe2203", false, CopyOnFork::SmallPages),
            ("4.18.0-305.el8.x86_64", false, CopyOnFork::None),
            ("4.18.0-553.el8_10.x86_64", true, CopyOnFork::All),
            ("", false, CopyOnFork::None),
        ] {
            let found = CopyOnFork::of(release, || is_announced);
            assert_eq!(found, expected, "{release}");
        }
    }
}
