//! The latest failure on this thread to make something that a connection needs.
//!
//! A server that writes `builder.create()?` drops its client's request on the way out. The drop
//! cannot see that error, so it finds it here and tells the client.

use std::cell::Cell;
use std::time::Instant;

use super::error::Error;

thread_local! {
    static LAST: Cell<Option<(Instant, String)>> = const { Cell::new(None) };
}

#[cold]
pub(crate) fn record(error: &Error) {
    // This fails only while the thread is ending.
    let _ = LAST.try_with(|last| last.set(Some((Instant::now(), error.to_string()))));
}

pub(crate) fn recorded(error: Error) -> Error {
    record(&error);
    error
}

/// Its message, if it happened after `start`. Each failure is given once.
pub(crate) fn take_since(start: Instant) -> Option<String> {
    let (time, message) = LAST.try_with(Cell::take).ok()??;
    (time >= start).then_some(message)
}
