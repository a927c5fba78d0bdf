//! Link MTUs, path MTUs, and path MTUs as types.
//!
//! A network interface's MTU is any number of bytes, headers included: a [`LinkMtu`]. RDMA cuts
//! messages into packets whose payload is one of five sizes: a [`PathMtu`]. Both ends of a
//! connection must use the same one. By default they [negotiate](Negotiated) it; a marker such as
//! [`Mtu4096`] fixes it in the queue pair's type.
//!
//! ```
//! use rdma::mtu::{LinkMtu, PathMtu};
//!
//! assert_eq!(LinkMtu::new(1500).path_mtu()?, PathMtu::Mtu1024);
//! assert_eq!(LinkMtu::new(9000).path_mtu()?, PathMtu::Mtu4096);
//! assert!(PathMtu::try_from(1500).is_err());
//! # Ok::<(), rdma::Error>(())
//! ```

use std::fmt;
use std::str::FromStr;

use crate::types::error::{Error, Result, check_range};
use crate::types::util::Sealed;

/// The most that RoCE puts round a payload: GRH, UDP, BTH, XRC and atomic headers, and the ICRC.
const ROCE_OVERHEAD: u32 = 40 + 8 + 12 + 4 + 28 + 4;

/// The most payload in one packet.
#[doc(alias = "ibv_mtu")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum PathMtu {
    /// 256 bytes.
    Mtu256 = 1,
    /// 512 bytes.
    Mtu512,
    /// 1,024 bytes: the most on a 1,500-byte Ethernet.
    Mtu1024,
    /// 2,048 bytes.
    Mtu2048,
    /// 4,096 bytes.
    Mtu4096,
}

impl PathMtu {
    /// Every path MTU, smallest first.
    pub const ALL: &[Self] = &[
        Self::Mtu256,
        Self::Mtu512,
        Self::Mtu1024,
        Self::Mtu2048,
        Self::Mtu4096,
    ];

    /// The size in bytes.
    pub const fn bytes(self) -> u32 {
        128 << self.code()
    }

    /// The smallest Ethernet MTU that carries this path MTU on every RoCE device.
    pub const fn link_mtu_needed(self) -> LinkMtu {
        LinkMtu(self.bytes() + ROCE_OVERHEAD)
    }

    /// The kernel's one-byte code.
    pub(crate) const fn code(self) -> u8 {
        self as u8
    }

    pub(crate) fn from_code(code: u8) -> Option<Self> {
        Self::ALL.iter().copied().find(|mtu| mtu.code() == code)
    }
}

impl TryFrom<u32> for PathMtu {
    type Error = Error;

    /// Takes exactly one of the five sizes. For an interface's MTU, see [`LinkMtu::path_mtu`].
    fn try_from(bytes: u32) -> Result<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|mtu| mtu.bytes() == bytes)
            .ok_or_else(|| {
                let link = match LinkMtu(bytes).path_mtu() {
                    Ok(fits) => format!("; a link MTU of {bytes} carries {fits}"),
                    Err(_) => String::new(),
                };
                not_a_path_mtu(bytes, &link)
            })
    }
}

impl FromStr for PathMtu {
    type Err = Error;

    /// Takes a size in bytes, such as `"1024"`.
    fn from_str(text: &str) -> Result<Self> {
        let bytes: u32 = text.trim().parse().map_err(|_| not_a_path_mtu(text, ""))?;
        bytes.try_into()
    }
}

fn not_a_path_mtu(value: impl fmt::Debug, advice: &str) -> Error {
    let reason = format!("{value:?} is not one of 256, 512, 1024, 2048 and 4096{advice}");
    Error::invalid("set the path MTU", reason)
}

impl fmt::Display for PathMtu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bytes().fmt(f)
    }
}

/// A network interface's MTU in bytes, such as 1500 or 9000.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkMtu(u32);

impl LinkMtu {
    /// Any number of bytes.
    pub const fn new(bytes: u32) -> Self {
        Self(bytes)
    }

    /// The size in bytes.
    pub const fn bytes(self) -> u32 {
        self.0
    }

    /// The largest path MTU that this link carries on every RoCE device, which takes 96 bytes for
    /// headers. Soft-RoCE takes only 80, so its port may report the next size up.
    ///
    /// # Errors
    /// The link is too small even for 256 bytes.
    pub fn path_mtu(self) -> Result<PathMtu> {
        let smallest = PathMtu::Mtu256;
        check_range("a link MTU", self.0, smallest.link_mtu_needed().0, u32::MAX)?;
        let fitting = PathMtu::ALL
            .iter()
            .copied()
            .rfind(|mtu| mtu.link_mtu_needed() <= self);
        Ok(fitting.unwrap_or(smallest))
    }
}

impl fmt::Display for LinkMtu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// How a queue pair's path MTU is chosen: [`Negotiated`], or a [`FixedMtu`].
pub trait Mtu: Sealed + Copy + fmt::Debug + Send + Sync + 'static {
    /// The MTU, if the type fixes it.
    const FIXED: Option<PathMtu>;
}

/// A path MTU known at compile time.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a fixed path MTU",
    note = "use one of `Mtu256`, `Mtu512`, `Mtu1024`, `Mtu2048` and `Mtu4096`"
)]
pub trait FixedMtu: Mtu {
    /// The MTU.
    const PATH: PathMtu;
}

/// Holds when a peer's MTU type is the queue pair's own, `M`.
#[diagnostic::on_unimplemented(
    message = "the peer's path MTU is `{Self}`, but this queue pair's is `{M}`",
    label = "both ends of a connection must use the same path MTU",
    note = "require the same MTU at both ends, or let both negotiate"
)]
pub trait SameMtu<M: Mtu>: Mtu {}

impl<M: Mtu> SameMtu<M> for M {}

/// Both ends use the smaller of their two MTUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Negotiated {}

impl Sealed for Negotiated {}

impl Mtu for Negotiated {
    const FIXED: Option<PathMtu> = None;
}

macro_rules! fixed {
    ($($name:ident $doc:literal),*) => {$(
        #[doc = concat!("A path MTU fixed at ", $doc, " bytes.")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {}

        impl Sealed for $name {}

        impl Mtu for $name {
            const FIXED: Option<PathMtu> = Some(Self::PATH);
        }

        impl FixedMtu for $name {
            const PATH: PathMtu = PathMtu::$name;
        }
    )*};
}

fixed!(Mtu256 "256", Mtu512 "512", Mtu1024 "1,024", Mtu2048 "2,048", Mtu4096 "4,096");
