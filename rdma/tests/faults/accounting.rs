//! Every accepted request gets exactly one completion, whatever goes wrong and whenever.

use std::time::Duration;

use rdma::rights::ReadWriteAtomic;
use rdma::sim::Faults;
use rdma::{AtomicRequest, ReadRequest, SendRequest, WriteRequest};

use crate::rig::{DEPTH, Rig};

const BYTES: usize = 9000;
const STEPS: usize = 12;

/// A fault, and how to cause it.
type Fault = (&'static str, fn(&Rig));

const FAULTS: [Fault; 12] = [
    ("a lossy network", Rig::spoil),
    ("heavy loss", |rig| {
        set(rig, Faults::builder().loss(0.6).build())
    }),
    ("a delay beyond all retries", |rig| {
        set(
            rig,
            Faults::builder().delay(Duration::from_millis(40)).build(),
        )
    }),
    ("a cut link", |rig| {
        rig.fabric.cut(&rig.client.node, &rig.server.node)
    }),
    ("the client's port down", |rig| rig.client.node.port_down()),
    ("the server's port down", |rig| rig.server.node.port_down()),
    ("a killed client", |rig| rig.client.node.kill()),
    ("a killed server", |rig| rig.server.node.kill()),
    ("an unplugged client", |rig| rig.client.node.unplug()),
    ("an unplugged server", |rig| rig.server.node.unplug()),
    ("a lost address", |rig| {
        _ = rig.server.node.remove_address(rig.server.node.address())
    }),
    ("a failed command during a flush", |rig| {
        rig.fabric.cut(&rig.client.node, &rig.server.node);
        rig.client.node.fail_next_command(libc::ENOMEM);
    }),
];

fn set(rig: &Rig, faults: Faults) {
    rig.fabric.set_faults(faults).unwrap();
}

fn run(mut rig: Rig, fault: fn(&Rig), random: &mut fastrand::Rng) {
    let [mut client, mut server] = rig.connect();
    let target = rig
        .server
        .pd
        .buffer(BYTES)
        .unwrap()
        .expose(ReadWriteAtomic)
        .unwrap();
    let pools = [&rig.client, &rig.server].map(|host| host.pd.pool(DEPTH, BYTES).unwrap());
    let (mut accepted, mut completed) = ([0; 2], [Vec::new(), Vec::new()]);
    let mut advance = |rig: &mut Rig, time| {
        rig.fabric.run_for(time);
        for (host, tokens) in [&mut rig.client, &mut rig.server]
            .into_iter()
            .zip(&mut completed)
        {
            host.events();
            tokens.extend(host.cq.poll().map(|completion| completion.token()));
        }
        completed.clone()
    };
    // The fault finds packets on their way.
    set(
        &rig,
        Faults::builder().delay(Duration::from_micros(300)).build(),
    );
    let moment = random.usize(..STEPS);
    for step in 0..STEPS {
        for _ in 0..DEPTH / STEPS {
            let posted = server.post_recv(pools[1].take().unwrap(), accepted[1]);
            accepted[1] += u64::from(posted.is_ok());
            let (mut buffer, token, signal) =
                (pools[0].take().unwrap(), accepted[0], random.bool());
            let remote = target.remote().slice(0, random.usize(8..BYTES)).unwrap();
            buffer.set_len(remote.len()).unwrap();
            let posted = match random.u8(..4) {
                0 => client.post(SendRequest::new(buffer).token(token).signaled(signal)),
                1 => client.post(
                    WriteRequest::new(buffer, remote)
                        .token(token)
                        .signaled(signal),
                ),
                2 => client.post(ReadRequest::new(buffer, remote).token(token)),
                _ => client.post(
                    AtomicRequest::fetch_add(buffer, remote.slice(0, 8).unwrap(), 1).token(token),
                ),
            };
            accepted[0] += u64::from(posted.is_ok());
        }
        if step == moment {
            fault(&rig);
        }
        advance(&mut rig, Duration::from_micros(random.u64(..4000)));
    }
    client.flush();
    // Sends complete by themselves, even if they fail. Unused receives come back with the drop.
    let expected = accepted.map(|count| Vec::from_iter(0..count));
    let settled = (0..3)
        .map(|_| advance(&mut rig, Duration::from_secs(10)))
        .last()
        .unwrap();
    assert_eq!(settled[0], expected[0]);
    drop((client, server));
    assert_eq!(advance(&mut rig, Duration::from_secs(10)), expected);
    assert_eq!(pools.map(|pool| pool.available()), [DEPTH; 2]);
}

#[test]
fn every_accepted_request_completes_exactly_once_under_every_fault() {
    let mut random = fastrand::Rng::with_seed(1);
    for name in rdma::sim::variants() {
        for (what, fault) in FAULTS.iter().cycle().take(2 * FAULTS.len()) {
            eprint!("{what} ");
            run(Rig::new(name, random.u64(..)), *fault, &mut random);
        }
    }
}
