//! Ring drivers for mlx4, mlx5, hns and rxe, internal to typed-rdma.
