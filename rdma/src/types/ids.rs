//! Names for queues that, unlike their numbers, are never reused.

/// Identifies a queue pair in completions and events. Unlike its number, it is never reused in a
/// process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct QueuePairId(pub(crate) u64);

/// Identifies a completion queue in [events](crate::Event). Never reused in a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CompletionQueueId(pub(crate) u64);

/// Identifies a shared receive queue in [events](crate::Event). Never reused in a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SharedReceiveQueueId(pub(crate) u64);
