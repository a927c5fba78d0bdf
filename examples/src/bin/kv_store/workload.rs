//! Clients that check every value, while they drop calls and vanish at random.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use rdma_examples::parse;
use std::{fmt, future::poll_fn, pin::pin, task::Poll};
use tokio::task::JoinSet;

use crate::client::{Client, Server};
use crate::node::Node;
use crate::protocol::{MAX_SMALL_VALUE, MAX_VALUE};
use crate::server::MAX_CONNECTIONS;

const KEYS_PER_CLIENT: usize = 2;
/// One call in this many is dropped part-way, and one client in this many vanishes.
const UNLUCKY: u32 = 5;

#[derive(clap::Args, Clone, Copy, Debug)]
pub struct Workload {
    /// How many connections the workload has open at once
    #[arg(short, long, default_value_t = 32, value_parser = parse::number::<u32, 1, { MAX_CONNECTIONS as u64 }>)]
    pub connections: u32,
    /// How many calls each of them makes
    #[arg(short = 'n', long, default_value_t = 50, value_parser = parse::number::<u32, 1, 1_000_000_000>)]
    requests: u32,
    /// Decides the values, and which calls and clients are unlucky
    #[arg(long, default_value_t = 1, value_parser = parse::number::<u64, 0, { u64::MAX }>)]
    seed: u64,
}

#[derive(Default)]
pub struct Tally {
    connections: u64,
    checked: u64,
    large: u64,
    cancelled: u64,
    vanished: u64,
}

impl Workload {
    pub async fn run(self, node: &Node, server: Server<'_>) -> Result<Tally> {
        let mut clients = Vec::new();
        for _ in 0..self.connections {
            clients.push(Client::connect(node, server).await?);
        }
        // The keys are this run's alone, whatever the server already holds.
        let (run, mut random) = (fastrand::u64(..), Rng::with_seed(self.seed));
        let mut tasks = JoinSet::new();
        for (number, client) in clients.into_iter().enumerate() {
            let name = format!("{run:x}/{number}");
            tasks.spawn(play(client, name, random.fork(), self.requests));
        }
        let mut total = Tally::default();
        while let Some(tally) = tasks.join_next().await {
            let tally = tally??;
            total.connections += 1;
            total.checked += tally.checked;
            total.large += tally.large;
            total.cancelled += tally.cancelled;
            total.vanished += tally.vanished;
        }
        Ok(total)
    }
}

/// What a key may hold. After a dropped `put` there is more than one answer, until the next `get`.
struct Key {
    name: String,
    candidates: Vec<Option<Vec<u8>>>,
}

impl Key {
    async fn put(&mut self, client: &mut Client, value: Vec<u8>) -> Result<()> {
        self.candidates.push(Some(value.clone()));
        client.put(&self.name, &value).await?;
        self.candidates = vec![Some(value)];
        Ok(())
    }

    async fn check(&mut self, client: &mut Client, tally: &mut Tally) -> Result<()> {
        let found = client.get(&self.name).await?;
        ensure!(
            self.candidates.contains(&found),
            "{} has the wrong value",
            self.name
        );
        tally.checked += 1;
        tally.large += u64::from(
            found
                .as_ref()
                .is_some_and(|value| value.len() > MAX_SMALL_VALUE),
        );
        self.candidates = vec![found];
        Ok(())
    }
}

async fn play(mut client: Client, name: String, mut random: Rng, requests: u32) -> Result<Tally> {
    let mut tally = Tally::default();
    let mut keys: [_; KEYS_PER_CLIENT] = std::array::from_fn(|number| Key {
        name: format!("{name}/{number}"),
        candidates: vec![None],
    });
    let last_call = (random.u32(..UNLUCKY) == 0).then(|| random.u32(..requests));
    for number in 0..requests {
        let key = &mut keys[random.usize(..KEYS_PER_CLIENT)];
        let value = random.bool().then(|| random_value(&mut random));
        let vanishes = last_call == Some(number);
        let polls = (vanishes || random.u32(..UNLUCKY) == 0).then(|| random.u32(1..=3));
        let call = async {
            match value {
                Some(value) => key.put(&mut client, value).await,
                None => key.check(&mut client, &mut tally).await,
            }
        };
        match drop_after(polls, call).await {
            Some(result) => result.with_context(|| format!("client {name}"))?,
            None => tally.cancelled += 1,
        }
        if vanishes {
            tally.vanished += 1;
            return Ok(tally);
        }
    }
    for key in &mut keys {
        key.check(&mut client, &mut tally).await?;
        client.remove(&key.name).await?;
    }
    Ok(tally)
}

/// Mostly small, and of every order of size up to the limit.
fn random_value(random: &mut Rng) -> Vec<u8> {
    let most = MAX_VALUE >> random.u32(..12);
    let mut value = vec![0; random.usize(..=most)];
    random.fill(&mut value);
    value
}

/// Drops `future` if it is still waiting after that many polls.
async fn drop_after<F: Future>(mut polls: Option<u32>, future: F) -> Option<F::Output> {
    let mut future = pin!(future);
    poll_fn(|context| match future.as_mut().poll(context) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending if polls == Some(1) => Poll::Ready(None),
        Poll::Pending => {
            polls = polls.map(|polls| polls - 1);
            Poll::Pending
        }
    })
    .await
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            connections,
            checked,
            large,
            cancelled,
            vanished,
        } = self;
        write!(
            f,
            "{connections} connections: {checked} values checked, {large} of them large; \
             {cancelled} calls cancelled; {vanished} clients vanished"
        )
    }
}
