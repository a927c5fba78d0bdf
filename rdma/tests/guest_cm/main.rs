//! `rdma::cm` through a real kernel's connection manager and Soft-RoCE.

mod asynchronous;
mod connecting;
mod devices;
mod event_loop;
mod refusals;
mod rig;
mod shortages;

fn device() -> rdma::Device {
    rdma::Device::open("rxe0").unwrap()
}

fn options() -> rdma::cm::Options {
    rdma::cm::Options::builder().timeout(rig::PATIENCE).build()
}
