//! Kernel objects that destroy themselves, and keep alive what the device may still touch.

use std::any::Any;
use std::sync::{Arc, PoisonError, RwLock};
use std::{fmt, mem};

use crate::{Errno, Sentinel};

/// What an [`Object`] is, which says how to destroy it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    ProtectionDomain,
    MemoryRegion,
    CompletionQueue,
    QueuePair,
    SharedQueue,
    AddressHandle,
    /// A driver's own type, with the ids of its destroy method and of that method's handle.
    Driver {
        object: u16,
        destroy_method: u16,
        handle_attribute: u16,
    },
}

/// What destroys an [`Object`]: our own context, or the record of one of libibverbs' objects.
pub trait Owner: Any + Send + Sync {
    /// `Ok` means that the device can no longer use the object.
    fn destroy(&self, kind: ObjectKind, handle: u32) -> Result<(), Errno>;

    fn sentinel(&self) -> &Sentinel;
}

type Kept = Vec<Arc<dyn Any + Send + Sync>>;

/// A handle in a context. Dropping it destroys the object; if that fails, what it keeps is leaked.
pub struct Object {
    owner: Arc<dyn Owner>,
    kind: ObjectKind,
    handle: u32,
    /// `None` once the object is destroyed.
    kept: RwLock<Option<Kept>>,
}

impl Object {
    pub fn new(owner: &Arc<impl Owner>, kind: ObjectKind, handle: u32) -> Self {
        Self {
            owner: owner.clone(),
            kind,
            handle,
            kept: RwLock::new(Some(Vec::new())),
        }
    }

    /// The kernel's number for it, which is reused after a destroy.
    pub fn handle(&self) -> u32 {
        self.handle
    }

    pub fn kind(&self) -> ObjectKind {
        self.kind
    }

    /// `EINVAL` if it is of another type, as for another driver's object.
    pub fn owner<T: Owner>(&self) -> Result<Arc<T>, Errno> {
        let owner: Arc<dyn Any + Send + Sync> = self.owner.clone();
        owner.downcast().map_err(|_| Errno::EINVAL)
    }

    /// Holds a parent, or memory that the device uses, until the object is destroyed.
    pub fn keep(&self, dependency: Arc<dyn Any + Send + Sync>) {
        if let Some(kept) = &mut *self.kept.write().unwrap_or_else(PoisonError::into_inner) {
            kept.reserve_exact(1);
            kept.push(dependency);
        }
    }

    /// Destroys the object and lets go of what it keeps. `Ok` means that the device can no longer
    /// use it, now or since an earlier call; after an error nothing has changed.
    ///
    /// A forked child shares the parent's objects, so there this is `EPERM`.
    pub fn destroy(&self) -> Result<(), Errno> {
        // Before the lock, which a thread of the parent may have held at the fork.
        if !self.owner.sentinel().in_owner_process() {
            return Err(Errno::EPERM);
        }
        let mut kept = self.kept.write().unwrap_or_else(PoisonError::into_inner);
        if kept.is_some() {
            match self.owner.destroy(self.kind, self.handle) {
                Err(Errno::EIO) if self.owner.sentinel().wait_until_gone() => {}
                result => result?,
            }
        }
        let released = kept.take();
        // Their destructors are arbitrary code, which must not run under the lock.
        drop(kept);
        drop(released);
        Ok(())
    }

    /// Destroys an object that the device was never led to, and lets go of what it keeps even if
    /// the kernel refuses.
    pub fn abandon(mut self) {
        let _ = self.destroy();
        self.kept
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner)
            .take();
    }

    /// Runs a command on the object. Once it is destroyed this is `EINVAL`, since the handle may
    /// by then name another.
    pub fn with_handle<T>(
        &self,
        command: impl FnOnce(u32) -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        let kept = self.kept.read().unwrap_or_else(PoisonError::into_inner);
        if kept.is_some() {
            command(self.handle)
        } else {
            Err(Errno::EINVAL)
        }
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        if let Err(_errno) = self.destroy() {
            mem::forget(
                self.kept
                    .get_mut()
                    .unwrap_or_else(PoisonError::into_inner)
                    .take(),
            );
            // A forked child leaks nothing of its own, and must take no subscriber's lock.
            #[cfg(feature = "tracing")]
            if self.owner.sentinel().in_owner_process() {
                tracing::error!(kind = ?self.kind, cause = %_errno, "leaked an object that the kernel would not destroy");
            }
        }
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}({})", self.kind, self.handle)
    }
}
