//! The typed API of completion queues, queue pairs and shared receive queues.

pub(crate) mod cq;
pub(crate) mod narrow;
pub(crate) mod qp;
pub(crate) mod srq;
