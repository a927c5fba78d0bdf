//! A software RDMA NIC, internal to typed-rdma.
