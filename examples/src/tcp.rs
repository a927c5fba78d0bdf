//! The TCP connection over which two programs tell each other their RDMA addresses.

use anyhow::{Context, Result, anyhow};
use serde::{Serialize, de::DeserializeOwned};
use socket2::{SockRef, TcpKeepalive};
use std::{
    io::{self, ErrorKind, Read, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs},
    panic::resume_unwind,
    thread,
    time::Duration,
};

use crate::output::note;
use crate::parse;

/// The flags that say how a client and a server find each other.
#[derive(clap::Args, Clone, Debug)]
pub struct Meeting {
    /// The server to connect to; without it, be the server
    pub host: Option<String>,
    /// The TCP port to listen on or connect to; a server given 0 picks a free one
    #[arg(short, long, default_value_t = 18515, value_parser = parse::number::<u16, 0, 65535>)]
    pub port: u16,
    /// Listen on this address only
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["host", "loopback"])]
    pub bind: Option<IpAddr>,
    /// Run the server and the client in this process
    #[arg(long, conflicts_with = "host")]
    pub loopback: bool,
    /// Give up when a connected peer is silent for this long
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = parse::seconds)]
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Client,
    Server,
}

impl Meeting {
    /// Runs this process's end, or both ends, and gives the result (with both, the client's).
    ///
    /// An end is prepared before it waits for its peer, so that mistakes show at once.
    pub fn run<End: Send, Outcome: Send>(
        &self,
        prepare: impl Fn() -> Result<End>,
        play: impl Fn(End, Channel) -> Result<Outcome> + Sync,
    ) -> Result<Outcome> {
        let end = prepare()?;
        if let Some(host) = &self.host {
            return play(end, self.connect(host, self.port)?);
        }
        if !self.loopback {
            let listener = listen(self.bind, self.port)?;
            announce(listener.local_addr()?);
            return play(end, self.accept(listener)?);
        }

        let server_end = prepare()?;
        let listener = listen(Some(Ipv4Addr::LOCALHOST.into()), 0)?;
        let to_server = self.connect("127.0.0.1", listener.local_addr()?.port())?;
        let to_client = self.accept(listener)?;
        thread::scope(|scope| {
            let server = scope.spawn(|| play(server_end, to_client));
            let client = play(end, to_server);
            match (
                client,
                server.join().unwrap_or_else(|panic| resume_unwind(panic)),
            ) {
                (Err(client), Err(server)) => {
                    Err(anyhow!("client: {client:#}\nserver: {server:#}"))
                }
                (client, server) => server.and(client),
            }
        })
    }

    /// Where a server listens: at the first of these that works.
    pub fn local_addresses(&self) -> Vec<SocketAddr> {
        match self.loopback {
            true => local_addresses(Some(Ipv4Addr::LOCALHOST.into()), 0),
            false => local_addresses(self.bind, self.port),
        }
    }

    fn connect(&self, host: &str, port: u16) -> Result<Channel> {
        let addresses = resolve(host, port)?;
        let mut stream = Err(ErrorKind::AddrNotAvailable.into());
        for address in addresses {
            stream = stream.or_else(|_| TcpStream::connect_timeout(&address, self.timeout));
        }
        let stream = stream.with_context(|| {
            format!(
                "cannot connect to {host} port {port} (start the server first, with the same -p)"
            )
        })?;
        Channel::new(stream, Role::Client, self.timeout)
    }

    fn accept(&self, listener: TcpListener) -> Result<Channel> {
        let (stream, _) = listener.accept().context("cannot accept a client")?;
        Channel::new(stream, Role::Server, self.timeout)
    }
}

/// Where a client finds its server.
pub fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>> {
    let host = host.trim().trim_start_matches('[').trim_end_matches(']');
    let addresses = (host, port).to_socket_addrs().with_context(|| {
        format!("cannot find the host {host:?} (give a name or an address; the port goes in -p)")
    })?;
    Ok(addresses.collect())
}

/// Tells whoever started a server where its clients should go.
pub fn announce(listening: SocketAddr) {
    note(format_args!(
        "waiting for a client on TCP port {}",
        listening.port()
    ));
}

fn local_addresses(address: Option<IpAddr>, port: u16) -> Vec<SocketAddr> {
    // The IPv6 wildcard takes IPv4 clients too, but not every machine has IPv6.
    let any = vec![Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()];
    let addresses = address.map_or(any, |address| vec![address]);
    addresses.into_iter().map(|ip| (ip, port).into()).collect()
}

fn listen(address: Option<IpAddr>, port: u16) -> Result<TcpListener> {
    TcpListener::bind(&*local_addresses(address, port))
        .with_context(|| format!("cannot listen on TCP port {port} (try another -p or --bind)"))
}

/// A connection to the peer, whose reads and writes time out.
pub struct Channel {
    stream: TcpStream,
    timeout: Duration,
    /// Which end this is.
    pub role: Role,
}

impl Channel {
    fn new(stream: TcpStream, role: Role, timeout: Duration) -> Result<Self> {
        stream.set_read_timeout(Some(timeout))?;
        stream.set_write_timeout(Some(timeout))?;
        stream.set_nodelay(true)?;
        // The peer's kernel answers these however busy the peer is, unless its machine has gone.
        let pause = (timeout / 3).clamp(Duration::from_secs(1), Duration::from_secs(3600));
        let probes = TcpKeepalive::new().with_time(pause).with_interval(pause);
        SockRef::from(&stream).set_tcp_keepalive(&probes.with_retries(2))?;
        SockRef::from(&stream).set_tcp_user_timeout(Some(3 * pause))?;
        Ok(Self {
            stream,
            timeout,
            role,
        })
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.stream
            .write_all(bytes)
            .map_err(|error| self.explain(error))
    }

    pub fn receive<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.stream
            .read_exact(&mut bytes)
            .map_err(|error| self.explain(error))?;
        Ok(bytes)
    }

    /// Sends `value` as JSON, after its length.
    pub fn send_value(&mut self, value: &impl Serialize) -> Result<()> {
        let json = serde_json::to_vec(value)?;
        self.send(&[&u16::try_from(json.len())?.to_be_bytes(), &json[..]].concat())
    }

    pub fn receive_value<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut json = vec![0; u16::from_be_bytes(self.receive()?).into()];
        self.stream
            .read_exact(&mut json)
            .map_err(|error| self.explain(error))?;
        serde_json::from_slice(&json).context("the peer's message is garbled")
    }

    /// Waits until the peer sends something or hangs up, for as long as its machine answers.
    pub fn wait_for_peer(&mut self) -> Result<()> {
        self.stream.set_read_timeout(None)?;
        self.stream
            .peek(&mut [0])
            .map_err(|error| self.explain(error))?;
        Ok(self.stream.set_read_timeout(Some(self.timeout))?)
    }

    /// Whether the peer has sent something, or hung up.
    pub fn has_news(&mut self) -> Result<bool> {
        self.stream.set_nonblocking(true)?;
        let peeked = self.stream.peek(&mut [0]);
        self.stream.set_nonblocking(false)?;
        match peeked {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            peeked => peeked.map(|_| true).map_err(|error| self.explain(error)),
        }
    }

    /// This end's address.
    pub fn local_ip(&self) -> Result<IpAddr> {
        Ok(self.stream.local_addr()?.ip().to_canonical())
    }

    /// The peer's address, unless it says nothing about the network, as a loopback address does.
    pub fn peer_ip(&self) -> Option<IpAddr> {
        let ip = self.stream.peer_addr().ok()?.ip().to_canonical();
        (!ip.is_loopback()).then_some(ip)
    }

    fn explain(&self, error: io::Error) -> anyhow::Error {
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => silence(self.timeout),
            ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable => silence(self.timeout),
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                anyhow!("the peer hung up (its own output may say why)")
            }
            _ => error.into(),
        }
    }
}

/// The error for a peer that has stopped answering.
pub fn silence(timeout: Duration) -> anyhow::Error {
    anyhow!(
        "the peer was silent for {timeout:?} (check that it still runs, with the same options, or \
         raise --timeout)"
    )
}
