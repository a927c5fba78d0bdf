//! Runnable RDMA programs built on typed-rdma.
