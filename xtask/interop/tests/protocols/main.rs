//! Unchanged protocol libraries over byte streams, on a software network that loses packets.

mod grpc;
mod http;
mod tls;

use rdma::Device;
use rdma::sim::{Fabric, Faults, Node};
use rdma::tokio::StreamOptions;
use std::time::Duration;

fn with_loss(test: impl AsyncFn(&[Device; 2], &Node) -> http::Result) {
    for names in [["sim:mlx5", "sim:mlx4"], ["sim:hns", "sim:mlx5"]] {
        let fabric = Fabric::new(13);
        let nodes = names.map(|name| fabric.add(name).unwrap());
        let devices = nodes.each_ref().map(|node| node.open().unwrap());
        let faults = Faults::builder()
            .loss(0.02)
            .duplication(0.01)
            .reordering(0.01);
        fabric.set_faults(faults.build()).unwrap();
        let test = async {
            tokio::time::timeout(Duration::from_secs(600), test(&devices, &nodes[1])).await
        };
        fabric.block_on(test).unwrap().unwrap();
    }
}

#[test]
fn hyper_runs_over_both_kinds_of_set_up() {
    with_loss(async |devices, server| {
        let lengths = [0, 1, 8192, 100_000, 2_000_000, 17];
        let options = StreamOptions::default();
        http::exchange(devices, ([127, 0, 0, 1], 0).into(), options, &lengths).await?;
        http::exchange(
            devices,
            (server.address(), 0).into(),
            options.with_rdma_cm(true),
            &lengths,
        )
        .await
    });
}

#[test]
fn a_tonic_service_answers_and_streams() {
    with_loss(async |devices, _| grpc::exchange(devices).await);
}

#[test]
fn rustls_carries_both_directions_and_closes() {
    with_loss(async |devices, _| tls::exchange(devices).await);
}
