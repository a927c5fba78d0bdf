//! An error that hands back what the operation took.

use std::fmt;

use super::Error;

/// An [`Error`], with the value that the failed operation had taken. The operation says in what
/// state: a failed `establish`, for one, resets its queue pair.
///
/// `?` turns it into an [`Error`], which drops the value, or into a
/// `Box<dyn std::error::Error + Send + Sync>`, which keeps it. To downcast such a box to `Error`,
/// call `map_err(Error::from)` first.
///
/// ```
/// let pd = rdma::Device::open("sim:mlx5")?.protection_domain()?;
/// let refused = pd.register(Vec::new()).unwrap_err();
/// println!("{refused}");
/// let mine: Vec<u8> = refused.into_inner();
/// # Ok::<(), rdma::Error>(())
/// ```
pub struct Refused<T>(Box<(Error, T)>);

impl<T> Refused<T> {
    pub(crate) fn new(error: Error, value: T) -> Self {
        Self(Box::new((error, value)))
    }

    /// Why the operation failed.
    pub fn error(&self) -> &Error {
        &self.0.0
    }

    /// The value that the operation had taken.
    pub fn into_inner(self) -> T {
        self.0.1
    }

    /// Both the reason and the value.
    pub fn into_parts(self) -> (Error, T) {
        *self.0
    }
}

impl<T> fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Refused")
            .field(self.error())
            .finish_non_exhaustive()
    }
}

impl<T> fmt::Display for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error().fmt(f)
    }
}

impl<T> std::error::Error for Refused<T> {}

impl<T> From<Refused<T>> for Error {
    fn from(refused: Refused<T>) -> Self {
        refused.into_parts().0
    }
}
