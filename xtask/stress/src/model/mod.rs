//! What must come of a program's requests, kept apart from the library's own records.

mod book;
mod foreign;
mod messages;
mod window;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub use book::{Book, Expected, Loans, Record};
pub use foreign::Allocation;
pub use messages::{Content, Message, Stream, immediate_of};
pub use window::{Claim, Lease, Window};

/// A fact that becomes true once, on any thread. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Flag(Arc<AtomicBool>);

impl Flag {
    pub fn raise(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}

/// Random bytes, quickly.
pub fn noise(length: usize) -> Vec<u8> {
    const SIZE: usize = 1 << 18;
    static NOISE: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| {
        let mut bytes = vec![0; SIZE];
        fastrand::Rng::with_seed(0).fill(&mut bytes);
        bytes
    });
    NOISE[fastrand::usize(..SIZE - length)..][..length].to_vec()
}
