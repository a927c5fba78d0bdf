//! More queue pairs than doorbell registers, and telling their completions apart.

use std::collections::HashMap;
use std::thread;

use rdma::{InlineScatter, SendRequest};

use crate::rig::{Connection, Rig, contents, next, pattern, receives, sends, variants};

fn connect(rig: &Rig, count: usize) -> Vec<(Connection, Connection)> {
    let connection = |_| rig.connect(sends(1, 1, 32), receives(1, 1), InlineScatter::Receives);
    (0..count).map(connection).collect()
}

/// Sends one message on each connection, from four threads at once.
fn exchange(rig: &mut Rig, connections: &mut [(Connection, Connection)]) {
    let message = |qp: &Connection| pattern(qp.number() as usize, 24);
    let (pool, mut expected) = (rig.pd.pool(connections.len(), 24).unwrap(), HashMap::new());
    for (qp, peer) in connections.iter_mut() {
        peer.post_recv(pool.take().unwrap(), 0).unwrap();
        expected.extend([(peer.id(), message(qp)), (qp.id(), Vec::new())]);
    }
    thread::scope(|scope| {
        for share in connections.chunks_mut(connections.len().div_ceil(4)) {
            scope.spawn(move || {
                for (qp, _) in share {
                    qp.post(SendRequest::new(&message(qp)[..])).unwrap();
                }
            });
        }
    });
    for cq in [&mut rig.requester, &mut rig.responder] {
        for _ in 0..connections.len() {
            let completion = next(cq);
            assert_eq!(
                expected.remove(&completion.queue_pair()),
                Some(contents(completion))
            );
        }
    }
}

#[test]
fn queue_pairs_that_share_registers_all_get_through() {
    // The last has run out of pages for BlueFlame after the first two queue pairs.
    for name in variants().chain(["sim:mlx5,uar-pages=2"]) {
        let mut rig = Rig::new(name, 256, false);
        let mut connections = connect(&rig, 100);
        (0..3).for_each(|_| exchange(&mut rig, &mut connections));
    }
}

#[test]
fn the_registers_and_indices_of_dropped_queue_pairs_serve_new_ones() {
    for name in variants() {
        let mut rig = Rig::new(name, 256, false);
        let mut connections = connect(&rig, 24);
        for round in 0..4 {
            exchange(&mut rig, &mut connections);
            let mut turns = (0..3).cycle();
            connections.retain(|_| turns.next() != Some(round % 3));
            connections.extend(connect(&rig, 8));
        }
    }
}

#[test]
fn ten_thousand_queue_pairs_work_on_one_device() {
    let mut rig = Rig::new("sim:mlx5", 10_000, false);
    let mut connections = connect(&rig, 5_000);
    exchange(&mut rig, &mut connections);
}
