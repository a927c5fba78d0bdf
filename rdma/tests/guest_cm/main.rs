//! `rdma::cm` against itself, through a real kernel's connection manager and Soft-RoCE.

mod connecting;
mod devices;
mod refusals;
mod rig;
