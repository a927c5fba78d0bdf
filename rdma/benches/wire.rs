//! The software NIC between two processes: bandwidth, round trip and the cost of an idle device.
//!
//! `cargo xtask wire` runs it. The program starts a copy of itself as the server, and the two
//! exchange lines of text through that copy's standard input and output.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use rdma::rights::WriteOnly;
use rdma::state::Rts;
use rdma::transport::Rc;
use rdma::{
    Completion, CompletionQueue, Device, ProtectionDomain, QueuePair, RecvCaps, RemoteSlice,
    SendCaps, SendRequest, WriteRequest,
};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const WRITE_BYTES: usize = 64 << 10;
const WRITES_IN_FLIGHT: usize = 16;
const MEASURING_TIME: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(30);
/// The immediate that tells the server to wait in the next way, or after the last way to end.
const MOVE_ON: u32 = 1;

/// How both programs wait for a completion.
#[derive(Clone, Copy, Debug)]
enum Waiting {
    Sleeping,
    Yielding,
    Spinning,
}

const WAYS: [Waiting; 3] = [Waiting::Sleeping, Waiting::Yielding, Waiting::Spinning];

struct End {
    pd: ProtectionDomain,
    cq: CompletionQueue,
    qp: QueuePair<Rc, Rts>,
}

impl End {
    fn connect(name: &str, mut exchange: impl FnMut(String) -> Result<String>) -> Result<Self> {
        let device = Device::open(name)?;
        let (pd, cq) = (device.protection_domain()?, device.completion_queue(256)?);
        let qp = pd
            .queue_pair::<Rc>()
            .send(&cq, SendCaps::default())
            .recv(&cq, RecvCaps::default());
        let mut qp = qp.create()?.init(&device.port(1)?.address()?)?;
        for _ in 0..8 {
            qp.post_recv(pd.buffer(8)?, 0)?;
        }
        let peer: rdma::Endpoint<Rc> = exchange(qp.endpoint().to_string())?.parse()?;
        let qp = qp.ready_to_receive(&peer)?.ready_to_send()?;
        Ok(Self { pd, cq, qp })
    }

    fn next(&mut self, waiting: Waiting) -> Result<Completion> {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            let completion = match waiting {
                Waiting::Sleeping => self.cq.wait(PATIENCE)?,
                Waiting::Yielding | Waiting::Spinning => self.cq.poll_one(),
            };
            if let Some(completion) = completion {
                completion.outcome()?;
                return Ok(completion);
            } else if let Waiting::Yielding = waiting {
                thread::yield_now();
            }
        }
        Err("no completion came".into())
    }

    /// Waits for a message, and returns its immediate.
    fn receive(&mut self, waiting: Waiting) -> Result<Option<u32>> {
        loop {
            let completion = self.next(waiting)?;
            if let rdma::Outcome::Received { immediate, .. } = completion.outcome()? {
                self.qp
                    .post_recv(completion.into_buffer().ok_or("no buffer")?, 0)?;
                return Ok(immediate);
            }
        }
    }

    fn round_trip(&mut self, immediate: u32, waiting: Waiting) -> Result<Duration> {
        let start = Instant::now();
        self.qp
            .post(SendRequest::new(&[0; 8]).immediate(immediate))?;
        self.receive(waiting)?;
        Ok(start.elapsed())
    }

    fn bytes_per_second(&mut self, to: RemoteSlice<WriteOnly>, waiting: Waiting) -> Result<f64> {
        let pool = self.pd.pool(WRITES_IN_FLIGHT, WRITE_BYTES)?;
        let (start, mut written) = (Instant::now(), 0);
        while start.elapsed() < MEASURING_TIME || pool.available() < WRITES_IN_FLIGHT {
            while start.elapsed() < MEASURING_TIME
                && let Some(mut buffer) = pool.take()
            {
                buffer.set_len(WRITE_BYTES)?;
                self.qp.post(WriteRequest::new(buffer, to))?;
            }
            if pool.available() < WRITES_IN_FLIGHT {
                written += self.next(waiting)?.buffers().total_len();
            }
        }
        Ok(written as f64 / start.elapsed().as_secs_f64())
    }
}

fn exchange(line: String, output: &mut impl Write, input: &mut impl BufRead) -> Result<String> {
    writeln!(output, "{line}")?;
    Ok(input
        .lines()
        .next()
        .ok_or("the other process has ended")??)
}

fn serve(name: &str) -> Result<()> {
    let mut exchange = |line| exchange(line, &mut io::stdout(), &mut io::stdin().lock());
    let mut end = End::connect(name, &mut exchange)?;
    let target = end.pd.buffer(WRITE_BYTES)?.expose(WriteOnly)?;
    exchange(target.remote().to_string())?;
    for waiting in WAYS {
        let mut immediate = None;
        while immediate != Some(MOVE_ON) {
            immediate = end.receive(waiting)?;
            end.qp.post(SendRequest::new(&[0; 8]))?;
        }
    }
    exchange(String::new()).map(drop)
}

fn measure_traffic(name: &str, server_name: &str) -> Result<()> {
    let mut server = Command::new(env::current_exe()?);
    let server = server
        .args(["serve", server_name])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut server = server.spawn()?;
    let mut output = server.stdin.take().ok_or("no pipe")?;
    let mut input = BufReader::new(server.stdout.take().ok_or("no pipe")?);
    let mut exchange = |line| exchange(line, &mut output, &mut input);
    let mut end = End::connect(name, &mut exchange)?;
    let target = exchange(String::new())?.parse()?;
    println!(
        "{name} to {server_name}, in two processes, on {} cores\n",
        thread::available_parallelism()?
    );
    println!(
        "| Both programs wait by | 64 KiB WRITEs | 8-byte round trip, median | 99th percentile |"
    );
    println!("|---|---|---|---|");
    for waiting in WAYS {
        let megabytes = end.bytes_per_second(target, waiting)? / 1e6;
        let (start, mut times) = (Instant::now(), Vec::new());
        while start.elapsed() < MEASURING_TIME {
            times.push(end.round_trip(0, waiting)?.as_micros());
        }
        end.round_trip(MOVE_ON, waiting)?;
        times.sort_unstable();
        let [median, tail] = [50, 99].map(|percent| times[times.len() * percent / 100]);
        println!("| {waiting:?} | {megabytes:.0} MB/s | {median} µs | {tail} µs |");
    }
    exchange(String::new())?;
    server
        .wait()?
        .success()
        .then_some(())
        .ok_or("the server failed".into())
}

/// How long all of this process's threads have run.
fn processor_time() -> Result<Duration> {
    let mut total = Duration::ZERO;
    for thread in fs::read_dir("/proc/self/task")? {
        let statistics = fs::read_to_string(thread?.path().join("schedstat"))?;
        total += Duration::from_nanos(statistics.split(' ').next().unwrap_or_default().parse()?);
    }
    Ok(total)
}

fn measure_idleness(name: &str, count: u32) -> Result<()> {
    let device = Device::open(&format!("{name},memlock=unlimited"))?;
    let (pd, cq) = (device.protection_domain()?, device.completion_queue(256)?);
    let (sends, receives) = (
        SendCaps::builder().depth(4).build(),
        RecvCaps::builder().depth(4).build(),
    );
    let builder = pd
        .queue_pair::<Rc>()
        .send(&cq, sends)
        .recv(&cq, receives)
        .overcommit();
    let local = device.port(1)?.address()?;
    let connect = |_| {
        let qp = builder.create()?.init(&local)?;
        let itself = qp.endpoint();
        Ok(qp.ready_to_receive(&itself)?.ready_to_send()?)
    };
    let _connected = (0..count).map(connect).collect::<Result<Vec<_>>>()?;
    thread::sleep(Duration::from_millis(500));
    let before = processor_time()?;
    thread::sleep(MEASURING_TIME);
    let share = (processor_time()? - before).div_duration_f64(MEASURING_TIME);
    println!("| {count} | {:.2}% |", share * 100.0);
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args()
        .skip(1)
        .filter(|argument| argument != "--bench")
        .collect();
    let name = |index: usize| arguments.get(index).map_or("sim:mlx5", String::as_str);
    if name(0) == "serve" {
        return serve(name(1));
    }
    measure_traffic(name(0), name(1))?;
    println!("\n| Idle queue pairs | Share of a core |\n|---|---|");
    [1, 10_000]
        .into_iter()
        .try_for_each(|count| measure_idleness(name(0), count))
}
