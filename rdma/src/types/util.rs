//! Small pieces that the whole crate shares.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// The supertrait that keeps other crates from implementing a public trait.
pub(crate) trait Sealed {}

/// Locks, poisoned or not: no user code runs under this crate's locks, and drops must not panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A number that no other resource of this process has had. Never 0.
pub(crate) fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Declares a struct of private `Copy` fields, each with a getter that takes the field's docs.
macro_rules! readable {
    (
        $(#[$outer:meta])*
        pub struct $name:ident {
            $($(#[$inner:meta])* $field:ident: $type:ty,)*
        }
    ) => {
        $(#[$outer])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct $name {
            $(pub(crate) $field: $type,)*
        }

        impl $name {
            $(
                $(#[$inner])*
                pub fn $field(&self) -> $type {
                    self.$field
                }
            )*
        }
    };
}
pub(crate) use readable;

/// The moment at which a wait ends. One too far off to represent never comes.
#[derive(Clone, Copy)]
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        Self(Instant::now().checked_add(timeout))
    }

    /// `None` is for ever.
    pub fn left(self) -> Option<Duration> {
        self.0
            .map(|end| end.saturating_duration_since(Instant::now()))
    }

    pub fn has_passed(self) -> bool {
        self.left() == Some(Duration::ZERO)
    }
}
