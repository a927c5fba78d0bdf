//! What a peer may do to exposed memory, as types.
//!
//! The same marker is on the [`Exposed`](crate::Exposed) memory and on the peer's
//! [`RemoteSlice`](crate::RemoteSlice), so a request that the owner's device would refuse does
//! not compile.

use std::fmt;

use rdma_sys::abi::Access;

use crate::types::util::Sealed;

/// One of the markers of this module.
pub trait Rights: Grants + Copy + fmt::Debug + Send + Sync + 'static {}

/// Rights that allow a peer anything: all but [`LocalOnly`].
#[diagnostic::on_unimplemented(
    message = "memory with `{Self}` rights has no remote key",
    note = "expose it as `ReadOnly`, `WriteOnly`, `ReadWrite` or `ReadWriteAtomic`"
)]
pub trait Remote: Rights {}

impl Remote for ReadOnly {}
impl Remote for WriteOnly {}
impl Remote for ReadWrite {}
impl Remote for ReadWriteAtomic {}

/// Rights that let no peer change the memory: [`LocalOnly`] and [`ReadOnly`].
#[diagnostic::on_unimplemented(
    message = "a read-only source cannot be exposed with `{Self}` rights",
    note = "others may hold `&[u8]` views of it; use `ReadOnly` or `LocalOnly`, or copy it into a `Buffer` and `expose` that"
)]
pub trait NeverWrites: Rights {}

impl NeverWrites for LocalOnly {}
impl NeverWrites for ReadOnly {}

/// Rights that allow READ.
#[diagnostic::on_unimplemented(
    message = "a remote slice with `{Self}` rights cannot be the source of a READ",
    note = "the peer must expose the memory as `ReadOnly`, `ReadWrite` or `ReadWriteAtomic`"
)]
pub trait AllowsRead: Rights {}

/// Rights that allow WRITE.
#[diagnostic::on_unimplemented(
    message = "a remote slice with `{Self}` rights cannot be the target of a WRITE",
    note = "the peer must expose the memory as `WriteOnly`, `ReadWrite` or `ReadWriteAtomic`"
)]
pub trait AllowsWrite: Rights {}

/// Rights that allow compare-and-swap and fetch-and-add.
#[diagnostic::on_unimplemented(
    message = "a remote slice with `{Self}` rights cannot be the target of an atomic",
    note = "the peer must expose the memory as `ReadWriteAtomic`"
)]
pub trait AllowsAtomic: Rights {}

/// Rights that allow all that `Fewer` does, so that a slice can be
/// [narrowed](crate::RemoteSlice::narrow) to those.
#[diagnostic::on_unimplemented(
    message = "a remote slice with `{Self}` rights cannot be narrowed to `{Fewer}`",
    note = "only its owner can grant more rights, by exposing the memory with them"
)]
pub trait Includes<Fewer: Remote>: Rights {}

#[diagnostic::do_not_recommend]
impl<R: AllowsRead> Includes<ReadOnly> for R {}
#[diagnostic::do_not_recommend]
impl<R: AllowsWrite> Includes<WriteOnly> for R {}
#[diagnostic::do_not_recommend]
impl<R: AllowsRead + AllowsWrite> Includes<ReadWrite> for R {}
#[diagnostic::do_not_recommend]
impl<R: AllowsRead + AllowsWrite + AllowsAtomic> Includes<ReadWriteAtomic> for R {}

mod private {
    pub(crate) trait Grants: crate::types::util::Sealed {
        const GRANTED: super::Granted;
    }

    bitflags::bitflags! {
        /// The bits are part of a remote slice's encoding.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Granted: u8 {
            const READ = 1;
            const WRITE = 2;
            const ATOMIC = 4;
        }
    }
}
pub(crate) use private::{Granted, Grants};

impl Granted {
    pub(crate) fn access(self) -> Access {
        let mut access = Access::LOCAL_WRITE;
        access.set(Access::REMOTE_READ, self.contains(Self::READ));
        access.set(Access::REMOTE_WRITE, self.contains(Self::WRITE));
        access.set(Access::REMOTE_ATOMIC, self.contains(Self::ATOMIC));
        access
    }
}

macro_rules! rights {
    ($($(#[$doc:meta])* $name:ident = [$($bit:ident: $allows:ident),*];)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name;

        impl Sealed for $name {}
        impl Rights for $name {}
        $(impl $allows for $name {})*

        impl Grants for $name {
            const GRANTED: Granted = Granted::empty()$(.union(Granted::$bit))*;
        }
    )*};
}

rights! {
    /// Peers may do nothing. Such memory is still a target for local receives and READs.
    LocalOnly = [];
    /// Peers may READ.
    #[doc(alias = "IBV_ACCESS_REMOTE_READ")]
    ReadOnly = [READ: AllowsRead];
    /// Peers may WRITE.
    #[doc(alias = "IBV_ACCESS_REMOTE_WRITE")]
    WriteOnly = [WRITE: AllowsWrite];
    /// Peers may READ and WRITE.
    ReadWrite = [READ: AllowsRead, WRITE: AllowsWrite];
    /// Peers may READ, WRITE, compare-and-swap and fetch-and-add.
    #[doc(alias = "IBV_ACCESS_REMOTE_ATOMIC")]
    ReadWriteAtomic = [READ: AllowsRead, WRITE: AllowsWrite, ATOMIC: AllowsAtomic];
}
