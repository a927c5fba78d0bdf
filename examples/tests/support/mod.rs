//! Runs the example programs as a user would.
#![allow(dead_code, reason = "each test target uses a part")]

pub mod servers;

use std::{
    env, fs,
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU16, Ordering},
    thread,
    time::{Duration, Instant},
};
use tempfile::NamedTempFile;

pub const AS_NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

const DEADLINE: Duration = Duration::from_secs(360);

/// Waits for `attempt` to give something.
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// The path of the example `name`.
pub fn example(name: &str) -> String {
    env!("CARGO_BIN_EXE_rc_pingpong").replace("/rc_pingpong", &format!("/{name}"))
}

/// A running program, which is killed if the test ends first.
pub struct Program {
    line: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

/// A command line of plain words, in which `@name` stands for an example.
pub fn command(line: &str) -> Command {
    let mut words = Vec::new();
    for word in line.split_whitespace() {
        match word.strip_prefix('@') {
            Some(name) => {
                words.extend(cfg!(qemu_user).then(|| format!("qemu-{}", env::consts::ARCH)));
                words.push(example(name));
            }
            None => words.push(word.into()),
        }
    }
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).stdin(Stdio::null());
    command
}

/// Starts a [`command`].
pub fn start(line: &str) -> Program {
    let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
    let child = command(line)
        .stdout(stdout.reopen().unwrap())
        .stderr(stderr.reopen().unwrap())
        .spawn()
        .unwrap_or_else(|error| panic!("cannot start {line}: {error}"));
    Program {
        line: line.into(),
        child,
        stdout,
        stderr,
    }
}

pub fn run(line: &str) -> Finished {
    start(line).finish()
}

/// Runs the shell script `setup` in a mount namespace of its own, then an example under `wrapper`.
pub fn run_after(setup: &str, wrapper: &str, program: &str, flags: &str) -> Finished {
    let (program, _script) = start_after(setup, wrapper, program, flags);
    program.finish()
}

/// As [`run_after`]. The script must be kept until the program has started.
fn start_after(setup: &str, wrapper: &str, program: &str, flags: &str) -> (Program, NamedTempFile) {
    // The build folder may be closed to other users, but an open file can still be run.
    let script = NamedTempFile::new().unwrap();
    let path = example(program);
    fs::write(
        &script,
        format!("{setup}\nexec {wrapper} /proc/self/fd/3 {flags} 3<{path}"),
    )
    .unwrap();
    let line = format!("unshare --mount sh -e {}", script.path().display());
    (start(&line), script)
}

/// Starts an example as a server on a free port of the loopback address.
pub fn serve(line: &str) -> (Program, u16) {
    listening(start(&format!("{line} --bind 127.0.0.1 -p 0")))
}

/// Waits until a server has said which port it listens on.
pub fn listening(mut server: Program) -> (Program, u16) {
    let port = server.until("listens", |server| {
        let stderr = fs::read_to_string(&server.stderr).unwrap();
        stderr
            .split_once("on TCP port ")?
            .1
            .split_once('\n')?
            .0
            .parse()
            .ok()
    });
    (server, port)
}

/// Runs an example as a server and another as its client, and gives their results in that order.
pub fn pair(server: &str, client: &str) -> [Finished; 2] {
    let (server, port) = serve(server);
    let client = run(&format!("{client} -p {port} 127.0.0.1"));
    [server.finish(), client]
}

/// Like [`pair`] for any programs that take `-p`, in a guest, where every port is ours.
pub fn pair_in_guest(server: &str, client: &str, host: &str) -> [Finished; 2] {
    const LISTENING: &str = "0A";
    static NEXT_PORT: AtomicU16 = AtomicU16::new(20000);
    let port = NEXT_PORT.fetch_add(1, Ordering::Relaxed);
    let mut server = start(&format!("{server} -p {port}"));
    let local_end = format!(":{port:04X}");
    server.until("listens", |server| {
        // The server may be in a network namespace of its own.
        let table = |name| fs::read_to_string(format!("/proc/{}/net/{name}", server.id()));
        let tables = ["tcp", "tcp6"].map(|name| table(name).unwrap_or_default());
        let is_ours = |socket: &&str| {
            let columns: Vec<_> = socket.split_whitespace().collect();
            columns[1].ends_with(&local_end) && columns[3] == LISTENING
        };
        tables.concat().lines().find(is_ours).map(drop)
    });
    let client = run(&format!("{client} -p {port} {host}"));
    // A C server would wait for ever for a client that has failed.
    if client.code != Some(0) {
        eprintln!("{client}");
        server.child.kill().unwrap();
    }
    [server.finish(), client]
}

impl Program {
    /// Waits for `attempt` to give something, while the program runs.
    pub fn until<T>(&mut self, what: &str, attempt: impl Fn(&Self) -> Option<T>) -> T {
        eventually(&format!("`{}` until it {what}", self.line), || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let value = attempt(self);
            assert!(
                value.is_some() || !has_ended,
                "ended before it {what}: {}",
                self.outcome()
            );
            value
        })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    pub fn finish(mut self) -> Finished {
        eventually(&format!("`{}` to end", self.line), || {
            self.child.try_wait().unwrap()
        });
        self.outcome()
    }

    fn outcome(&mut self) -> Finished {
        Finished {
            line: self.line.clone(),
            code: self.child.wait().unwrap().code(),
            stdout: self.stdout(),
            stderr: fs::read_to_string(&self.stderr).unwrap(),
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Finished {
    line: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// It succeeded, and printed each of `phrases`.
    #[track_caller]
    pub fn succeeded(&self, phrases: &[&str]) -> &Self {
        assert_eq!(self.code, Some(0), "{self}");
        self.printed(&self.stdout, phrases)
    }

    /// It failed without a panic or a signal, and its message has each of `phrases`.
    #[track_caller]
    pub fn failed(&self, phrases: &[&str]) -> &Self {
        assert!(matches!(self.code, Some(1 | 2)), "{self}");
        self.printed(&self.stderr, phrases)
    }

    /// It printed a ping-pong's result lines.
    #[track_caller]
    pub fn bounced(&self, size: usize, iterations: usize) -> &Self {
        // The C tools report bad data, yet exit with 0.
        assert!(!self.stdout.contains("invalid data"), "{self}");
        self.succeeded(&[
            "  local address:  LID 0x",
            "  remote address: LID 0x",
            &format!("\n{} bytes in ", 2 * size * iterations),
            &format!("\n{iterations} iters in "),
        ])
    }

    /// It printed `kv_store`'s result, in which everything happened at least once.
    #[track_caller]
    pub fn stored(&self, connections: u64) -> &Self {
        self.succeeded(&["every buffer is back in its pool, and no descriptor has leaked"]);
        assert_eq!(self.total_of("connections"), connections, "{self}");
        for what in [
            "values checked",
            "of them large",
            "calls cancelled",
            "clients vanished",
        ] {
            assert!(self.total_of(what) > 0, "no {what}: {self}");
        }
        self
    }

    /// It printed `page_transfer`'s result.
    #[track_caller]
    pub fn transferred(&self, pages: u64, least_reconnections: u64) -> &Self {
        self.succeeded(&["device 0 (", "device 1 (", "arrived intact"]);
        assert_eq!(self.total_of("pages"), pages, "{self}");
        assert!(
            self.total_of("reconnections") >= least_reconnections,
            "{self}"
        );
        assert!(!self.stdout.contains(": 0 transfers"), "{self}");
        self
    }

    /// The sum of the numbers that are printed before `what`.
    fn total_of(&self, what: &str) -> u64 {
        let number = |(place, _)| {
            self.stdout[..place]
                .split_whitespace()
                .last()?
                .parse::<u64>()
                .ok()
        };
        self.stdout.match_indices(what).filter_map(number).sum()
    }

    #[track_caller]
    fn printed(&self, text: &str, phrases: &[&str]) -> &Self {
        for phrase in phrases {
            assert!(text.contains(phrase), "expected {phrase:?} from {self}");
        }
        self
    }
}

impl std::fmt::Display for Finished {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            line,
            code,
            stdout,
            stderr,
        } = self;
        write!(f, "`{line}`, which exited with {code:?}:\n{stdout}{stderr}")
    }
}
