//! What the four ping-pongs share. Each program creates and connects its own queue pairs; this
//! module opens the device, meets the peer, and bounces the messages.

mod exchange;
mod options;
mod pattern;
mod rally;
mod resources;
mod session;

pub use options::{MtuOption, Options, parse_arguments};
pub use rally::Link;
pub use resources::Resources;
pub use session::Session;

use anyhow::Result;
use rdma::mtu::PathMtu;

use crate::output::say;

/// How the four programs differ, apart from their queue pairs.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The path MTU of a connection; `None` for datagrams, which must fit the port's.
    pub mtu: Option<PathMtu>,
    /// How many queue pairs each end has.
    pub queue_pairs: usize,
    /// How many addresses the C tool sends, whether or not it uses them.
    pub records: usize,
}

impl Shape {
    pub fn one_queue_pair(mtu: Option<PathMtu>) -> Self {
        Self {
            mtu,
            queue_pairs: 1,
            records: 1,
        }
    }
}

/// Runs a ping-pong: `create` is called before the peer is known, and `connect` once it is.
pub fn run<Queues: Send, Connected: Link>(
    options: &Options,
    shape: Shape,
    create: impl Fn(&Resources) -> Result<Queues>,
    connect: impl Fn(Queues, &mut Session) -> Result<Connected> + Sync,
) -> Result<()> {
    let port = options.device.open()?;
    let prepare = || {
        let resources = Resources::new(&port, options, shape)?;
        Ok((create(&resources)?, resources))
    };
    let elapsed = options
        .meeting
        .run(prepare, |(queues, resources), channel| {
            let mut session = Session::new(resources, channel)?;
            let link = connect(queues, &mut session)?;
            rally::play(link, session)
        })?;

    let (iterations, seconds) = (options.iters, elapsed.as_secs_f64());
    let bytes = 2 * options.size as u128 * u128::from(iterations);
    let megabits = bytes as f64 * 8.0 / seconds / 1e6;
    let microseconds = seconds * 1e6 / iterations as f64;
    say(format!(
        "{bytes} bytes in {seconds:.2} seconds = {megabits:.2} Mbit/sec"
    ))?;
    say(format!(
        "{iterations} iters in {seconds:.2} seconds = {microseconds:.2} usec/iter"
    ))?;
    Ok(())
}
