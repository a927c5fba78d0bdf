//! The end that asks for pages, checks them, and reconnects after a failure.

use anyhow::{Context, Result, bail, ensure};
use rdma::net::{self, Peer};
use rdma::state::{Reset, Rts};
use rdma::{Exposed, Outcome, QueuePair, SendRequest, rights::WriteOnly, transport::Rc};
use rdma_examples::output::note;
use rdma_examples::parse;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{net::SocketAddr, time::Duration};

use crate::protocol::{Cache, Hello, MAX_BATCH, Move, Order, RAILS, fill, next};
use crate::rail::{Queues, Rail, memory_on, on_every_rail};

/// How often one transfer is tried.
const ATTEMPTS: u32 = 4;

#[derive(clap::Args, Clone, Copy, Debug)]
pub struct Plan {
    /// How many transfers to make
    #[arg(short = 'n', long, default_value_t = 200, value_parser = parse::number::<u32, 1, 1_000_000_000>)]
    pub transfers: u32,
    /// How many scattered pages each transfer moves
    #[arg(short, long, value_name = "PAGES", default_value_t = 16, value_parser = parse::number::<u32, 1, { MAX_BATCH as u64 }>)]
    pub batch: u32,
    /// Break the connection in the middle of every Nth transfer; 0 is never
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = parse::number::<u32, 0, 1_000_000_000>)]
    fail_every: u32,
}

impl Plan {
    pub fn breaks(self, transfer: u32) -> bool {
        (transfer + 1).checked_rem(self.fail_every) == Some(0)
    }
}

pub struct Client {
    pub rails: [Rail; RAILS],
    pub cache: Cache,
    pub plan: Plan,
    /// Each rail fills its own share of these.
    pub slots: Exposed<WriteOnly>,
    /// Whichever rail is free takes the next transfer.
    pub next_transfer: AtomicU32,
    pub timeout: Duration,
}

/// What one rail did.
#[derive(Default)]
pub struct Tally {
    pub transfers: u32,
    pub reconnections: u32,
}

struct Link {
    qp: QueuePair<Rc, Rts>,
    peer: Peer,
}

impl Client {
    pub fn new(rails: [Rail; RAILS], cache: Cache, plan: Plan, timeout: Duration) -> Result<Self> {
        let (batch, share) = (plan.batch, cache.pages / RAILS as u32);
        ensure!(
            batch <= share,
            "a batch of {batch} pages does not fit in one device's {share} (lower --batch, or raise --pages)"
        );
        let slots = memory_on(&rails).buffer(cache.bytes())?.expose(WriteOnly)?;
        // Each rail starts with a transfer of its own.
        let next_transfer = AtomicU32::new(RAILS as u32);
        Ok(Self {
            rails,
            cache,
            plan,
            slots,
            next_transfer,
            timeout,
        })
    }

    pub fn run(&self, server: &[SocketAddr]) -> Result<Vec<Tally>> {
        on_every_rail(vec![(); RAILS], |rail, ()| self.pull(rail, server))
    }

    fn pull(&self, rail: usize, server: &[SocketAddr]) -> Result<Tally> {
        let (qp, mut queues) = self.rails[rail].queues(1)?;
        let mut link = self.connect(rail, server, qp)?;
        let (mut tally, mut number) = (Tally::default(), rail as u32);
        while number < self.plan.transfers {
            let moves = self.choose_moves(rail, number);
            for attempt in 1.. {
                let breaks = attempt == 1 && self.plan.breaks(number);
                match self.transfer(&mut link, &mut queues, number, &moves, breaks) {
                    Ok(()) => break,
                    Err(error) if attempt == ATTEMPTS => return Err(error),
                    Err(error) => note(format_args!(
                        "client: transfer {number} failed, so reconnecting: {error:#}"
                    )),
                }
                // After the reset no late WRITE can land, and every buffer is on its way back.
                let qp = link.qp.reset()?;
                queues.cq.poll().for_each(drop);
                link = self.connect(rail, server, qp)?;
                tally.reconnections += 1;
            }
            self.check(number, &moves)?;
            tally.transfers += 1;
            number = self.next_transfer.fetch_add(1, Ordering::Relaxed);
        }
        link.order(&queues, &Order::Finish)?;
        // The server may be gone before it has acknowledged that, and nothing depends on it.
        let _ = next(&mut queues.cq, &link.peer, self.timeout);
        Ok(tally)
    }

    fn connect(
        &self,
        rail: usize,
        server: &[SocketAddr],
        qp: QueuePair<Rc, Reset>,
    ) -> Result<Link> {
        let Rail { port, pd } = &self.rails[rail];
        let (cache, slots) = (self.cache, self.slots.remote_in(pd)?);
        let hello = postcard::to_stdvec(&Hello { rail, cache, slots })?;
        let outgoing = net::connect_timeout(server, self.timeout)?;
        let qp = qp.init(&port.toward(outgoing.peer_addr().ip())?)?;
        let (qp, peer) = outgoing.establish(qp, &hello)?;
        Ok(Link { qp, peer })
    }

    /// Any pages, each to a different one of this rail's slots.
    pub fn choose_moves(&self, rail: usize, number: u32) -> Vec<Move> {
        let mut random = fastrand::Rng::with_seed(number.into());
        let own = (rail as u32..self.cache.pages).step_by(RAILS);
        let mut slots = random.choose_multiple(own, self.plan.batch as usize);
        random.shuffle(&mut slots);
        let to_move = |slot| Move {
            page: random.u32(..self.cache.pages),
            slot,
        };
        slots.into_iter().map(to_move).collect()
    }

    fn transfer(
        &self,
        link: &mut Link,
        queues: &mut Queues,
        number: u32,
        moves: &[Move],
        breaks: bool,
    ) -> Result<()> {
        self.clear(moves)?;
        // The immediate needs a receive, but no memory. Without one, the transfer cannot finish.
        if !breaks {
            link.qp.post_recv((), 0)?;
        }
        let moves = moves.to_vec();
        link.order(queues, &Order::Transfer { number, moves })?;
        if breaks {
            next(&mut queues.cq, &link.peer, self.timeout)?;
            link.qp.abort_handle().abort()?;
            link.qp.post_recv((), 0)?;
        }
        for _order_and_pages in 0..2 {
            match next(&mut queues.cq, &link.peer, self.timeout)?.outcome()? {
                Outcome::Sent => {}
                Outcome::WriteArrived { immediate, .. } if immediate == number => {}
                other => bail!("the server answered with {other:?}"),
            }
        }
        Ok(())
    }

    pub fn clear(&self, moves: &[Move]) -> Result<()> {
        let cleared = vec![0; self.cache.page_size];
        for next in moves {
            self.slots.copy_in(self.cache.offset(next.slot), &cleared)?;
        }
        Ok(())
    }

    pub fn check(&self, number: u32, moves: &[Move]) -> Result<()> {
        let [mut expected, mut found] = [(); 2].map(|()| vec![0; self.cache.page_size]);
        for &Move { page, slot } in moves {
            fill(page, &mut expected);
            self.slots.copy_out(self.cache.offset(slot), &mut found)?;
            ensure!(
                found == expected,
                "transfer {number}: slot {slot} does not hold page {page}"
            );
        }
        Ok(())
    }
}

impl Link {
    fn order(&mut self, queues: &Queues, order: &Order) -> Result<()> {
        let message = queues
            .messages
            .take()
            .context("the last order is still in flight")?;
        Ok(self
            .qp
            .post(SendRequest::new(postcard::to_io(order, message)?))?)
    }
}
