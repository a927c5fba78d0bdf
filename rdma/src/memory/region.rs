//! Registrations: one key for each protection domain.
#![allow(unsafe_code)]

use std::sync::Arc;

use rdma_providers::driver::RegionSpec;
use rdma_sys::abi::Access;
use rdma_sys::{Errno, Object};

use super::RemoteSlice;
use super::storage::Storage;
use crate::memory::domain::ProtectionDomain;
use crate::types::error::{Error, Result, check_range};
use crate::types::rights::Rights;

const REGISTER: &str = "register memory";

/// Storage that devices may reach on behalf of local requests, and never of a peer's.
pub(super) struct Region {
    pub keys: Keys,
    pub storage: Arc<Storage>,
    /// What devices call its first byte.
    pub address: u64,
    /// What a lease of part of it inherits.
    pub hints: Access,
}

pub(super) struct Key {
    object: Object,
    pub domain: ProtectionDomain,
    pub local: u32,
    remote: u32,
}

/// Dropping them withdraws them. Each keeps its storage, which leaks if the kernel refuses.
#[derive(Default)]
pub(super) struct Keys(Vec<Key>);

impl Keys {
    /// Runs a registration of `length` bytes in each domain.
    pub fn register<'d>(
        domains: impl IntoIterator<Item = &'d ProtectionDomain>,
        length: usize,
        mut command: impl FnMut(&ProtectionDomain) -> Result<(Object, rdma_sys::Keys), Errno>,
    ) -> (Self, Result<()>) {
        let mut keys = Self::default();
        let result = domains.into_iter().try_for_each(|domain| {
            let context = domain.context();
            check_range(
                "a registration's length",
                length as u64,
                1,
                context.attributes.max_region_size,
            )?;
            let (object, rdma_sys::Keys { lkey, rkey }) = command(domain).map_err(|errno| {
                Error::pinning(REGISTER, errno, length, context.locked_memory_limit())
            })?;
            object.keep(domain.domain().object.clone());
            keys.0.push(Key {
                object,
                domain: domain.clone(),
                local: lkey,
                remote: rkey,
            });
            Ok(())
        });
        (keys, result)
    }

    /// Registers `length` bytes of `storage` from `offset`, as `address`. After an error, the keys
    /// are those made before it.
    ///
    /// # Safety
    /// Nobody makes a reference to the bytes while `access` lets a peer write them.
    pub unsafe fn register_storage<'d>(
        domains: impl IntoIterator<Item = &'d ProtectionDomain>,
        storage: &Arc<Storage>,
        (offset, length): (usize, usize),
        address: u64,
        access: Access,
    ) -> (Self, Result<()>) {
        assert!(offset <= storage.capacity() && length <= storage.capacity() - offset);
        let start = (storage.data().as_ptr().expose_provenance() + offset) as u64;
        Self::register(domains, length, |domain| {
            let spec = RegionSpec {
                domain: domain.domain(),
                length: length as u64,
                iova: address,
                access,
            };
            // SAFETY: the range is within the storage, which the object keeps, and the caller
            // makes no reference to bytes that a peer may write.
            let registered = unsafe { domain.context().driver.register_memory(start, &spec) };
            registered.inspect(|(object, _)| object.keep(storage.clone()))
        })
    }

    pub fn domains(&self) -> impl Iterator<Item = &ProtectionDomain> {
        self.0.iter().map(|key| &key.domain)
    }

    /// The first domain's id and local key; an id of 0, which no domain has, if there is none.
    pub fn first(&self) -> (u64, u32) {
        self.0
            .first()
            .map_or((0, 0), |key| (key.domain.id(), key.local))
    }

    pub fn find(&self, domain: u64) -> Option<&Key> {
        self.0.iter().find(|key| key.domain.id() == domain)
    }

    /// What a peer of `domain`, or of the first domain, is given.
    pub fn remote<R: Rights>(
        &self,
        domain: Option<&ProtectionDomain>,
        address: u64,
        length: usize,
    ) -> Option<RemoteSlice<R>> {
        let key = domain.map_or(self.0.first(), |domain| self.find(domain.id()))?;
        Some(RemoteSlice::new(address, length as u64, key.remote))
    }

    /// Withdraws keys that were never used, and frees their storage even if the kernel refuses.
    pub fn abandon(self) {
        for key in self.0 {
            key.object.abandon();
        }
    }

    /// Deregisters, last first. After an error, the keys that are left still work.
    pub fn withdraw(&mut self) -> Result<()> {
        while let Some(key) = self.0.last() {
            key.object
                .destroy()
                .map_err(|errno| Error::kernel("deregister memory", errno))?;
            self.0.pop();
        }
        Ok(())
    }
}

pub(super) fn not_registered_there() -> Error {
    let reason = "the memory is not registered in that protection domain (add it with `also_in`)";
    Error::invalid("describe memory to a peer", reason)
}
