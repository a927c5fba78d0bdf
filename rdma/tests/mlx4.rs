//! What is particular to mlx4: above all its CQ sizes, and the CQEs that a dead queue pair leaves.

use rdma::sim::{self, Fabric};
use rdma::state::{Receives, Reset, Rts};
use rdma::transport::{Rc, Ud};
use rdma::{
    Cause, Completion, CompletionOptions, CompletionQueue, Device, LocalAddress, ProtectionDomain,
    QueuePair, RecvCaps, SendCaps, SendRequest,
};

/// The slots of the ring that the teardown tests fill.
const SLOTS: usize = 8;

fn variants() -> impl Iterator<Item = &'static str> {
    sim::variants().filter(|name| name.starts_with("sim:mlx4"))
}

fn completion_queue(device: &Device, entries: usize, exact: bool) -> rdma::Result<CompletionQueue> {
    let options = CompletionOptions::builder().exact_size(exact).build();
    device.completion_queue_with(entries, options)
}

fn open(name: &str) -> (Fabric, Device) {
    let fabric = Fabric::new(1);
    fabric.pause();
    let device = fabric.add(name).unwrap().open().unwrap();
    (fabric, device)
}

/// A completion queue for receives alone, which a test fills by sending to them.
struct Rig {
    fabric: Fabric,
    local: LocalAddress,
    pd: ProtectionDomain,
    sends: CompletionQueue,
    receives: CompletionQueue,
}

impl Rig {
    fn new(name: &str, exact: bool) -> Self {
        let (fabric, device) = open(name);
        Self {
            fabric,
            local: device.port(1).unwrap().address().unwrap(),
            pd: device.protection_domain().unwrap(),
            sends: device.completion_queue(256).unwrap(),
            receives: completion_queue(&device, SLOTS - usize::from(!exact), exact).unwrap(),
        }
    }

    fn queue_pair(&self) -> QueuePair<Rc, Rts> {
        let builder = (self.pd.queue_pair::<Rc>())
            .send(&self.sends, SendCaps::default())
            .recv(&self.receives, RecvCaps::builder().depth(SLOTS).build());
        self.connect(builder.overcommit().create().unwrap())
    }

    /// Connects a queue pair to itself.
    fn connect<R: Receives>(&self, qp: QueuePair<Rc, Reset, R>) -> QueuePair<Rc, Rts, R> {
        let qp = qp.init(&self.local).unwrap();
        let itself = qp.endpoint();
        let qp = qp.ready_to_receive(&itself).unwrap();
        qp.ready_to_send().unwrap()
    }

    fn send<R: Receives>(&mut self, qp: &mut QueuePair<Rc, Rts, R>, token: u64) {
        qp.post(SendRequest::new(&token.to_ne_bytes())).unwrap();
        self.fabric.run_until_idle();
        self.sends.poll_one().unwrap().outcome().unwrap();
    }

    /// Leaves one more CQE in the ring, for a receive whose message is its own token.
    fn deliver(&mut self, qp: &mut QueuePair<Rc, Rts>, token: u64) {
        qp.post_recv(self.pd.buffer(8).unwrap(), token).unwrap();
        self.send(qp, token);
    }

    /// Moves the ring's consumer on by `entries`.
    fn turn(&mut self, entries: usize) {
        let mut qp = self.queue_pair();
        for token in 0..entries as u64 {
            self.deliver(&mut qp, token);
            assert_eq!(self.drain(), [Ok(token)]);
        }
    }

    /// The token of each message that arrived intact, or of each receive that was cancelled.
    fn drain(&mut self) -> Vec<Result<u64, u64>> {
        self.receives.poll().map(checked).collect()
    }
}

fn checked(completion: Completion) -> Result<u64, u64> {
    let (token, outcome) = (completion.token(), completion.outcome());
    let buffer = completion.into_buffer().expect("every buffer comes back");
    if let Err(failure) = outcome {
        assert_eq!(failure.cause(), Cause::Cancelled);
        return Err(token);
    }
    assert_eq!(buffer[..], token.to_ne_bytes());
    Ok(token)
}

/// Runs a test with the consumer at every slot of both laps, on every kind of ring.
fn at_every_position(test: impl Fn(Rig, u64)) {
    for name in variants() {
        for exact in [false, true] {
            for start in 0..2 * SLOTS {
                println!("{name}, exact size {exact}, from position {start}");
                let mut rig = Rig::new(name, exact);
                rig.turn(start);
                let capacity = rig.receives.capacity();
                assert_eq!(capacity, SLOTS - usize::from(!exact));
                test(rig, capacity as u64);
            }
        }
    }
}

fn arrived(tokens: impl Iterator<Item = u64>) -> Vec<Result<u64, u64>> {
    tokens.map(Ok).collect()
}

#[test]
fn capacity_is_never_below_the_request_and_keeps_a_spare_entry_unless_exact() {
    for name in variants() {
        let (_fabric, device) = open(name);
        for (asked, usual, exact) in [
            (1, 1, 2),
            (2, 3, 2),
            (3, 3, 4),
            (255, 255, 256),
            (256, 511, 256),
            (257, 511, 512),
        ] {
            let capacity = |exact| completion_queue(&device, asked, exact).unwrap().capacity();
            assert_eq!((capacity(false), capacity(true)), (usual, exact), "{name}");
        }
    }
}

#[test]
fn an_exact_power_of_two_pins_half_the_memory() {
    const ENTRIES: usize = 4096;
    let limit = ENTRIES * 64 * 3 / 2;
    let (_fabric, device) = open(&format!("sim:mlx4,cqe-size=64,memlock={limit}"));
    let refusal = completion_queue(&device, ENTRIES, false).unwrap_err();
    assert!(refusal.to_string().contains("locked-memory"), "{refusal}");
    completion_queue(&device, ENTRIES, true).unwrap();
}

#[test]
fn every_entry_of_the_capacity_can_be_filled() {
    at_every_position(|mut rig, capacity| {
        let mut qp = rig.queue_pair();
        (0..capacity).for_each(|token| rig.deliver(&mut qp, token));
        assert_eq!(rig.drain(), arrived(0..capacity));
    });
}

/// Fills the ring from two queue pairs, and has `replace` end the one that has the last entry.
fn end_one_of_two(replace: impl Fn(&Rig, QueuePair<Rc, Rts>) -> QueuePair<Rc, Rts>) {
    const UNUSED: u64 = 100;
    const LATER: u64 = 200;
    at_every_position(|mut rig, capacity| {
        let (mut survivor, mut victim) = (rig.queue_pair(), rig.queue_pair());
        for token in 0..capacity {
            let is_victims = (capacity - token) % 2 == 1;
            rig.deliver(
                if is_victims {
                    &mut victim
                } else {
                    &mut survivor
                },
                token,
            );
        }
        victim.post_recv(rig.pd.buffer(8).unwrap(), UNUSED).unwrap();

        let number = victim.number();
        let mut heir = replace(&rig, victim);
        assert_eq!(heir.number(), number);
        heir.post_recv(rig.pd.buffer(8).unwrap(), LATER).unwrap();
        assert_eq!(
            rig.drain(),
            [arrived(0..capacity), vec![Err(UNUSED)]].concat()
        );

        rig.send(&mut heir, LATER);
        rig.deliver(&mut survivor, LATER + 1);
        assert_eq!(rig.drain(), arrived(LATER..LATER + 2));
    });
}

#[test]
fn a_destroyed_queue_pairs_entries_in_a_full_ring_never_reach_the_heir_to_its_number() {
    end_one_of_two(|rig, victim| {
        drop(victim);
        rig.queue_pair()
    });
}

#[test]
fn entries_in_a_full_ring_from_before_a_reset_never_complete_a_later_receive() {
    end_one_of_two(|rig, victim| rig.connect(victim.reset().unwrap()));
}

#[test]
fn a_destroyed_queue_pairs_entries_in_a_full_ring_give_back_shared_receives() {
    at_every_position(|mut rig, capacity| {
        let caps = RecvCaps::builder().depth(capacity as usize).build();
        let mut srq = rig.pd.shared_receive_queue::<Rc>(caps).unwrap();
        // Three rounds need more WQEs than the shared ring has, so each must have been freed.
        for _ in 0..3 {
            let builder = (rig.pd.queue_pair::<Rc>())
                .send(&rig.sends, SendCaps::default())
                .shared_recv(&rig.receives, &srq);
            let mut qp = rig.connect(builder.overcommit().create().unwrap());
            for token in 0..capacity {
                srq.post_recv(rig.pd.buffer(8).unwrap(), token).unwrap();
                rig.send(&mut qp, token);
            }
            drop(qp);
            assert_eq!(rig.drain(), arrived(0..capacity));
            assert_eq!(srq.outstanding(), 0);
        }
    });
}

#[test]
fn ten_thousand_queue_pairs_share_one_ring() {
    const COUNT: usize = 10_000;
    let mut rig = Rig::new("sim:mlx4", true);
    let device = rig.pd.device();
    rig.sends = device.completion_queue(COUNT).unwrap();
    rig.receives = completion_queue(device, COUNT, true).unwrap();
    let builder = (rig.pd.queue_pair::<Rc>())
        .send(&rig.sends, SendCaps::builder().depth(1).build())
        .recv(&rig.receives, RecvCaps::builder().depth(1).build())
        .overcommit();
    let connected = (0..COUNT).map(|_| rig.connect(builder.create().unwrap()));
    let mut all: Vec<_> = connected.collect();
    let pool = rig.pd.pool(COUNT, 8).unwrap();
    for (qp, token) in all.iter_mut().zip(0u64..) {
        qp.post_recv(pool.take().unwrap(), token).unwrap();
        qp.post(SendRequest::new(&token.to_ne_bytes())).unwrap();
    }
    rig.fabric.run_until_idle();
    let mut received = rig.drain();
    received.sort();
    assert_eq!(received, arrived(0..COUNT as u64));
}

#[test]
fn a_datagrams_service_level_is_read_as_its_link_layer_writes_it() {
    for (name, level) in [("sim:mlx4,link=ib", 11), ("sim:mlx4", 5)] {
        let mut rig = Rig::new(name, false);
        let local = rig.local.clone().with_service_level(level).unwrap();
        let builder = (rig.pd.queue_pair::<Ud>())
            .send(&rig.sends, SendCaps::default())
            .recv(&rig.receives, RecvCaps::builder().depth(1).build());
        let qp = builder.create().unwrap().init(&local).unwrap();
        let mut qp = qp.ready_to_receive().unwrap().ready_to_send().unwrap();
        let itself = qp.destination(&qp.endpoint()).unwrap();
        qp.post_recv(rig.pd.buffer(8).unwrap(), 0).unwrap();
        qp.post(SendRequest::new(b"level").to(&itself)).unwrap();
        rig.fabric.run_until_idle();
        let datagram = rig.receives.poll_one().unwrap().datagram().unwrap();
        assert_eq!(datagram.service_level(), level, "{name}");
    }
}
