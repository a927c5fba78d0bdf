//! The Linux uverbs ABI, internal to typed-rdma.
