//! What a producer and its consumer synchronise with. Under `--cfg loom` it is loom's model of it.

#[cfg(all(test, loom))]
pub(crate) use model::*;
#[cfg(not(all(test, loom)))]
pub(crate) use real::*;

#[cfg(not(all(test, loom)))]
mod real {
    pub(crate) use std::sync::Mutex;
    pub(crate) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

    pub(crate) use crate::types::util::lock;

    /// Is told of each access to a slot, so that loom can find a race.
    pub(crate) struct SlotWatch;

    impl SlotWatch {
        pub fn new(_slots: usize) -> Self {
            Self
        }

        #[inline(always)]
        pub fn touch(&self, _index: usize) {}
    }
}

#[cfg(all(test, loom))]
mod model {
    pub(crate) use loom::sync::Mutex;
    pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

    pub(crate) fn lock<T>(mutex: &Mutex<T>) -> loom::sync::MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }

    pub(crate) struct SlotWatch(Vec<loom::cell::UnsafeCell<()>>);

    impl SlotWatch {
        pub fn new(slots: usize) -> Self {
            Self((0..slots).map(|_| Default::default()).collect())
        }

        pub fn touch(&self, index: usize) {
            self.0[index].with_mut(|_| ());
        }
    }
}
