//! Software devices opened by name, which talk over UDP on loopback addresses.

#[path = "../common/mod.rs"]
mod common;
mod names;
mod raw_peer;
mod traffic;

use common::{Host, connect, pattern};
use rdma::transport::Rc;
use rdma::{Device, SendRequest, WriteRequest, rights};

/// Tests that run at once must not share a device, so each gets an option of its own.
fn host(name: &str) -> Host {
    use std::sync::atomic::{AtomicU64, Ordering};
    static LIMIT: AtomicU64 = AtomicU64::new(1 << 40);
    let limit = LIMIT.fetch_add(1, Ordering::Relaxed);
    Host::new(Device::open(&format!("{name},memlock={limit}")).unwrap())
}

#[test]
fn every_operation_works_between_every_two_families() {
    let families = ["sim:mlx5", "sim:mlx4", "sim:hns"];
    for (one, other) in families
        .iter()
        .flat_map(|one| families.map(|other| (one, other)))
    {
        traffic::exercise(
            &mut host(one),
            &mut host(other),
            rdma::Retries::default(),
            100_001,
            2,
        );
    }
}

#[test]
fn infiniband_devices_find_each_other_by_lid() {
    let (mut one, mut other) = (host("sim:mlx5,link=ib"), host("sim:mlx4,link=ib"));
    assert_ne!(one.local.port_address().lid(), 0);
    traffic::exercise(&mut one, &mut other, rdma::Retries::default(), 100_001, 2);
}

#[test]
fn many_queue_pairs_sending_at_once_all_get_through() {
    const COUNT: usize = 100;
    const BYTES: usize = 100_000;
    let (mut one, other) = (host("sim:mlx5"), host("sim:hns"));
    let target = other.buffer(BYTES).expose(rights::WriteOnly).unwrap();
    let mut pairs: Vec<_> = (0..COUNT).map(|_| connect::<Rc>(&one, &other, 2)).collect();
    for (qp, _) in &mut pairs {
        qp.post(WriteRequest::new(one.filled(1, BYTES), target.remote()))
            .unwrap();
    }
    (0..COUNT).for_each(|_| drop(one.success(0)));
    assert_eq!(common::contents(&target), pattern(1, BYTES));
}

#[test]
fn ten_thousand_queue_pairs_on_one_device_are_all_served() {
    const COUNT: usize = 10_000;
    let mut host = host("sim:mlx5");
    host.cq = host.device.completion_queue(8 * COUNT).unwrap();
    let pool = host.pd.pool(COUNT, 8).unwrap();
    let mut pairs: Vec<_> = (0..COUNT / 2)
        .map(|_| connect::<Rc>(&host, &host, 1))
        .collect();
    for (one, other) in &mut pairs {
        for qp in [&mut *one, other] {
            qp.post_recv(pool.take().unwrap(), 0).unwrap();
        }
    }
    for qp in pairs.iter_mut().flat_map(|(one, other)| [one, other]) {
        qp.post(SendRequest::new(b"hello")).unwrap();
    }
    let received = (0..2 * COUNT).filter(|_| host.success(0).is_receive());
    assert_eq!(received.count(), COUNT);
}
