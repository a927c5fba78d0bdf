//! Many connections to one reactor. Every send that succeeded is delivered once and in order, a
//! clean end means that everything arrived, and no connection is stalled or ended by another.

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::join_all;
use rdma::sim::{Fabric, Node};
use rdma::tokio::{self as rt, Connection, InFlight, Reactor, cm};
use rdma::transport::Rc;
use rdma::{
    Device, Error, Pool, ProtectionDomain, RecvCaps, SendCaps, SendRequest,
    SharedReceiveQueueHandle,
};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{Fate, add_node, count, length, pause, set_faults};

struct Site {
    node: Node,
    device: Device,
    pd: ProtectionDomain,
    pool: Pool,
    reactor: Reactor,
    srq: Option<SharedReceiveQueueHandle<Rc>>,
    depth: usize,
}

impl Site {
    /// Its pool has the reserves of that many connections, and often nothing more.
    fn new(node: Node, connections: usize, random: &mut Rng) -> Self {
        let (device, depth) = (node.open().unwrap(), 1 + length(random, 16));
        let (pd, cq) = (
            device.protection_domain().unwrap(),
            device.completion_queue(1023).unwrap(),
        );
        let caps = RecvCaps::builder().depth(1 + length(random, 32)).build();
        let srq = random
            .bool()
            .then(|| pd.shared_receive_queue::<Rc>(caps).unwrap());
        let reserves = if srq.is_some() {
            connections + 1
        } else {
            connections * depth.max(2)
        };
        let pool = pd
            .pool(reserves + length(random, 64), 16 << random.u32(..10))
            .unwrap();
        Self {
            srq: srq.as_ref().map(|srq| srq.handle()),
            reactor: match srq {
                Some(srq) => Reactor::with_shared_queue(cq, &pool, srq, depth).unwrap(),
                None => Reactor::new(cq, &pool).unwrap(),
            },
            node,
            device,
            pd,
            pool,
            depth,
        }
    }
}

/// Establishes an `Incoming` or an `Outgoing`, with a send queue of any shape.
macro_rules! establish {
    ($end:expr, $site:expr, $random:expr) => {{
        let (site, mut random) = ($site, $random.fork());
        async move {
            let inline = if random.bool() { 32 } else { 0 };
            let caps = SendCaps::builder()
                .depth(1 + length(&mut random, 32))
                .inline(inline);
            let builder = site.pd.queue_pair::<Rc>().send(&site.reactor, caps.build());
            let (end, reactor) = ($end.await.unwrap(), &site.reactor);
            if let Some(srq) = &site.srq {
                let qp = builder.shared_recv(reactor, srq).create().unwrap();
                return end.establish(reactor, qp, b"").await.unwrap().0;
            }
            let qp = builder.recv(reactor, RecvCaps::builder().depth(site.depth).build());
            end.establish(reactor, qp.create().unwrap(), b"")
                .await
                .unwrap()
                .0
        }
    }};
}

async fn link(client: &Site, server: &Site, random: &mut Rng) -> [Connection; 2] {
    if random.bool() {
        let options =
            &[client, server].map(|site| cm::Options::builder().device(&site.device).build());
        let mut listener = cm::Listener::bind_with((server.node.address(), 0), &options[1])
            .await
            .unwrap();
        let address = listener.local_addr();
        let client = establish!(cm::connect_with(address, &options[0]), client, random);
        tokio::join!(client, establish!(listener.accept(), server, random)).into()
    } else {
        let mut listener = rt::Listener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr();
        let client = establish!(rt::connect(address), client, random);
        tokio::join!(client, establish!(listener.accept(), server, random)).into()
    }
}

/// The model of one direction of one connection.
#[derive(Debug, Default)]
struct Flow {
    seed: u64,
    longest: usize,
    started: Cell<u32>,
    succeeded: Cell<u32>,
    received: Cell<u32>,
    has_finished: Cell<bool>,
    /// Whether its reader saw a clean end, once it has seen any.
    ended_cleanly: Cell<Option<bool>>,
}

impl Flow {
    fn message(&self, number: u32) -> (Vec<u8>, Option<u32>) {
        let mut random = Rng::with_seed(self.seed ^ u64::from(number));
        // Control messages have 16 bytes and no immediate.
        let length = if random.bool() {
            16
        } else {
            length(&mut random, self.longest)
        };
        let mut bytes = vec![0; length];
        random.fill(&mut bytes);
        (bytes, random.bool().then_some(number))
    }

    async fn write(
        &self,
        connection: &Connection,
        site: &Site,
        mut random: Rng,
    ) -> rdma::Result<()> {
        let mut in_flight = VecDeque::<(u32, InFlight)>::new();
        let settle = async |(number, send): (u32, InFlight)| {
            send.await?;
            self.succeeded.set(self.succeeded.get().max(number + 1));
            rdma::Result::<()>::Ok(())
        };
        let (total, most_in_flight) = (random.u32(..120), length(&mut random, 64));
        while self.started.get() < total {
            pause(&mut random).await;
            let number = self.started.get();
            let (bytes, immediate) = self.message(number);
            macro_rules! start {
                ($payload:expr) => {{
                    let request = SendRequest::new($payload);
                    let request = match immediate {
                        Some(immediate) => request.immediate(immediate),
                        None => request,
                    };
                    connection.start(request).boxed_local()
                }};
            }
            let start = match random.bool() && !bytes.is_empty() {
                true => start!(site.pd.buffer_from(&bytes).unwrap()),
                false => start!(&bytes[..]),
            };
            let patience = Duration::from_secs(if random.u32(..5) == 0 { 0 } else { 5000 });
            let Ok(send) = timeout(patience, start).await else {
                count("cancelled futures", 1);
                continue;
            };
            let send = send?;
            self.started.set(number + 1);
            in_flight.extend((random.u32(..5) > 0).then_some((number, send)));
            while in_flight.len() > most_in_flight {
                settle(in_flight.pop_front().unwrap()).await?;
            }
        }
        self.has_finished.set(true);
        Ok(())
    }

    /// A reader with a `gate` stops, or holds every message, until that opens.
    async fn read(
        &self,
        connection: &Connection,
        gate: Option<watch::Receiver<bool>>,
        mut random: Rng,
    ) {
        let (mut held, hoards) = (VecDeque::new(), random.bool());
        let is_closed = || gate.as_ref().is_some_and(|gate| !*gate.borrow());
        let opening = async || drop(gate.clone().unwrap().wait_for(|&is_open| is_open).await);
        let error = loop {
            pause(&mut random).await;
            if is_closed() && !hoards && random.u32(..4) == 0 {
                opening().await;
            }
            if !is_closed() {
                held.clear();
            }
            let received = tokio::select! {
                biased;
                received = connection.recv() => received,
                () = opening(), if is_closed() => continue,
                () = sleep(Duration::from_millis(1)), if random.u32(..5) == 0 => {
                    count("cancelled futures", 1);
                    continue;
                }
            };
            let message = match received {
                Ok(message) => message,
                Err(error) => break error,
            };
            let number = self.received.replace(self.received.get() + 1);
            assert_eq!(
                (message.to_vec(), message.immediate()),
                self.message(number)
            );
            held.push_back(message.into_buffer());
            count("messages", 1);
        };
        self.ended_cleanly
            .set(Some(matches!(error, Error::Disconnected { .. })));
    }

    fn check(&self, fate: Fate) {
        let Some(ended_cleanly) = self.ended_cleanly.get() else {
            return;
        };
        assert!(
            self.received.get() >= self.succeeded.get(),
            "{fate:?} {self:?}"
        );
        assert!(ended_cleanly || fate.is_cut(), "{fate:?} {self:?}");
        if ended_cleanly {
            assert_eq!(self.received.get(), self.started.get(), "{fate:?} {self:?}");
            assert!(self.has_finished.get() || fate != Fate::Healthy, "{self:?}");
        }
    }
}

/// Plays both ends of one connection, and checks them against the model.
async fn converse(
    connections: [Connection; 2],
    sites: [&Site; 2],
    gate: Option<watch::Receiver<bool>>,
    mut random: Rng,
) {
    // A connection that is dropped waits for a stopped reader only for so long.
    let fate = Some(Fate::choose(&mut random)).filter(|fate| gate.is_none() || fate.is_cut());
    let (fate, doom) = (
        fate.unwrap_or(Fate::Healthy),
        Duration::from_millis(length(&mut random, 4000) as u64),
    );
    let flows = connections.each_ref().map(|sender| Flow {
        seed: random.u64(..),
        longest: sender.max_message(),
        ..Flow::default()
    });
    let ends = (0..).zip(connections).map(|(end, connection)| {
        let (flows, gate, mut random) = (&flows, gate.clone(), random.fork());
        async move {
            let (outgoing, incoming) = (&flows[end], &flows[1 - end]);
            let (writing, reading, closes) = (random.fork(), random.fork(), random.bool());
            let write = async {
                let written = outgoing.write(&connection, sites[end], writing).await;
                written
                    .and(connection.shutdown().await)
                    .map(|()| outgoing.succeeded.set(outgoing.started.get()))
            };
            let both = async { tokio::join!(write, incoming.read(&connection, gate, reading)).0 };
            let befall = async {
                sleep(doom).await;
                match fate {
                    Fate::Dropped(which) if which == end => return,
                    Fate::Aborted(which) if which == end => connection.abort(),
                    Fate::Killed if end == 0 => sites[0].node.kill(),
                    _ => {}
                }
                std::future::pending().await
            };
            tokio::select! {
                biased;
                written = both => {
                    let closed = if closes { connection.close().await } else { Ok(()) };
                    let outcome = written.and(closed);
                    assert!(outcome.is_ok() || fate != Fate::Healthy, "{outcome:?}");
                }
                () = befall => {}
            }
        }
    });
    join_all(ends.collect::<Vec<_>>()).await;
    flows.iter().for_each(|flow| flow.check(fate));
    count("connections", 1);
    count("connections that were cut", fate.is_cut().into());
}

pub async fn play(fabric: &Fabric, random: &mut Rng) {
    let clients = 1 + length(random, 12);
    let server = Site::new(add_node(fabric, random), clients, random);
    let sites: Vec<_> = (0..clients)
        .map(|_| Site::new(add_node(fabric, random), 1, random))
        .collect();
    let (open, gate) = watch::channel(false);
    let (mut prompt, mut stopped) = (Vec::new(), Vec::new());
    for site in &sites {
        let gate = (random.u32(..3) == 0).then(|| gate.clone());
        let group = if gate.is_some() {
            &mut stopped
        } else {
            &mut prompt
        };
        let connections = link(site, &server, random).await;
        group.push(converse(connections, [site, &server], gate, random.fork()));
    }
    set_faults(fabric, random);
    count("connections with stopped readers", stopped.len() as u64);
    // The stopped readers go on only when all the others have finished without them.
    let others = async {
        join_all(prompt).await;
        open.send_replace(true);
    };
    tokio::join!(others, join_all(stopped));

    let pools: Vec<_> = sites
        .into_iter()
        .chain([server])
        .map(|site| site.pool)
        .collect();
    while pools.iter().any(|pool| pool.available() < pool.count()) {
        // A queue pair on a shared queue may be destroyed by a thread, in real time.
        std::thread::sleep(Duration::from_millis(1));
        sleep(Duration::from_millis(200)).await;
    }
}
