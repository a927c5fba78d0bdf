//! Safe, fast RDMA with queue-pair states in types, no libibverbs, and a software NIC.
