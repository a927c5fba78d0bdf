//! One queue pair of any transport, and how it is connected.

use anyhow::{Result, bail};
use rdma::rights::{ReadWriteAtomic, Rights};
use rdma::state::{Init, Rts};
use rdma::transport::{Rc, Srd, Transport, Uc, Ud};
use rdma::{AtomicRequest, ReadRequest, RecvCaps, Retries, SendCaps, SendRequest, WriteRequest};
use rdma::{Attached, CompletionQueue, Destination, Endpoint, Exposed, LinkLayer, LocalAddress};
use rdma::{ProtectionDomain, QueuePair, RemoteSlice, SrdRequest, cm, mtu::PathMtu};
use rdma_examples::tcp::{Channel, Role, silence};
use std::{net::SocketAddr, time::Duration};

use crate::plan::{Case, Connection, Operation, Plan};

/// Where the results of atomics go. The peer's own atomics work on the bytes before.
const ATOMIC_RESULT: usize = 8;

enum Qp {
    Rc(QueuePair<Rc, Rts>),
    Uc(QueuePair<Uc, Rts>),
    Ud(QueuePair<Ud, Rts>, Destination),
    Srd(QueuePair<Srd, Rts>, Destination<Srd>),
}

macro_rules! with_qp {
    ($any:expr, |$qp:ident| $body:expr) => {
        match $any {
            Qp::Rc($qp) => $body,
            Qp::Uc($qp) => $body,
            Qp::Ud($qp, _) => $body,
            Qp::Srd($qp, _) => $body,
        }
    };
}

pub struct Lane<R: Rights> {
    qp: Qp,
    /// Its place among the lanes, which its requests carry.
    token: u64,
    attached: Attached<Exposed<R>>,
    pub mtu: PathMtu,
    /// Requests of this round that have been posted, and that have completed.
    pub posted: u64,
    pub completed: u64,
    pub receives_to_post: u64,
}

/// What every request of a case names.
pub struct Message<'a> {
    pub case: Case,
    /// Data leaves from here, at both ends, and arrives at 0.
    pub outbox: usize,
    pub remote: RemoteSlice<ReadWriteAtomic>,
    pub inline: Option<&'a [u8]>,
}

/// What an end's lanes are made from.
pub struct Parts<'a, R: Rights> {
    pub plan: &'a Plan,
    pub local: &'a LocalAddress,
    pub pd: &'a ProtectionDomain,
    pub cq: &'a CompletionQueue,
    pub memory: &'a Exposed<R>,
    pub timeout: Duration,
}

impl<R: Rights> Parts<'_, R> {
    pub fn connect(&self, token: u64, channel: &mut Channel) -> Result<Lane<R>> {
        let mut qp = match self.plan.connection {
            Connection::Rc => Qp::Rc(self.reliable(channel)?),
            Connection::Uc => {
                let qp = self.builder::<Uc>().create()?.init(self.local)?;
                let peer = exchange(&qp, channel)?;
                Qp::Uc(qp.ready_to_receive(&peer)?.ready_to_send()?)
            }
            Connection::Ud => {
                let qp = self.builder::<Ud>().create()?.init(self.local)?;
                let peer = exchange(&qp, channel)?;
                let to = qp.destination(&peer)?;
                Qp::Ud(qp.ready_to_receive()?.ready_to_send()?, to)
            }
            Connection::Srd => {
                let qp = self.builder::<Srd>().create()?.init(self.local)?;
                let to = qp.destination(&exchange(&qp, channel)?)?;
                Qp::Srd(qp.ready_to_receive()?.ready_to_send()?, to)
            }
        };
        Ok(Lane {
            attached: with_qp!(&mut qp, |qp| qp.attach(self.memory)?),
            mtu: with_qp!(&qp, |qp| qp.mtu()),
            qp,
            token,
            posted: 0,
            completed: 0,
            receives_to_post: 0,
        })
    }

    fn builder<T: Transport>(
        &self,
    ) -> rdma::QueuePairBuilder<T, rdma::state::OwnSq, rdma::state::OwnRq> {
        let send_caps = SendCaps::builder()
            .depth(self.plan.tx_depth)
            .inline(self.plan.inline_size as usize)
            .build();
        let recv_caps = RecvCaps::builder().depth(self.plan.rx_depth).build();
        let builder = self.pd.queue_pair().send(self.cq, send_caps);
        builder.recv(self.cq, recv_caps)
    }

    fn reliable(&self, channel: &mut Channel) -> Result<QueuePair<Rc, Rts>> {
        let mut builder = self.builder::<Rc>();
        if let Some(depth) = self.plan.outs {
            builder = builder.read_depth(depth);
        }
        let qp = builder.create()?.init(self.local)?;
        let retries = match self.plan.qp_timeout {
            Some(code) => Retries::default().with_ack_timeout(Duration::from_nanos(4096 << code)),
            None => Retries::default(),
        };
        if !self.plan.rdma_cm {
            let peer = exchange(&qp, channel)?;
            return Ok(qp.ready_to_receive(&peer)?.ready_to_send_with(retries)?);
        }
        if channel.role == Role::Client {
            let server: SocketAddr = channel.receive_value()?;
            let outgoing = cm::connect_timeout(server, self.timeout)?;
            return Ok(outgoing.establish_with(qp, b"", retries)?.0);
        }
        // On InfiniBand the client must have come by IPoIB.
        let own = match self.local.port().attributes()?.link_layer() {
            LinkLayer::Ethernet => self.local.gid_entry().gid().to_ip(),
            _ => channel.local_ip()?,
        };
        let mut listener = cm::Listener::bind((own, 0))?;
        listener.set_timeout(self.timeout);
        channel.send_value(&listener.local_addr())?;
        let incoming = listener.accept_timeout(self.timeout)?;
        let incoming = incoming.ok_or_else(|| silence(self.timeout))?;
        Ok(incoming.establish_with(qp, b"", retries)?.0)
    }
}

fn exchange<T: Transport>(qp: &QueuePair<T, Init>, channel: &mut Channel) -> Result<Endpoint<T>> {
    channel.send_value(&qp.endpoint())?;
    channel.receive_value()
}

impl<R: Rights> Lane<R> {
    pub fn max_inline(&self) -> usize {
        with_qp!(&self.qp, |qp| qp.max_inline())
    }

    pub fn post_receives(&mut self, size: usize) -> Result<()> {
        with_qp!(&mut self.qp, |qp| {
            while self.receives_to_post > 0 && qp.recv_room() > 0 {
                qp.post_recv(self.attached.range(0, size)?, self.token)?;
                self.receives_to_post -= 1;
            }
        });
        Ok(())
    }

    /// Posts `count` requests with one doorbell. `is_signaled` is given how many there are by then.
    #[inline]
    pub fn post(
        &mut self,
        message: &Message<'_>,
        count: u64,
        is_signaled: impl Fn(u64) -> bool,
    ) -> Result<()> {
        let Case {
            operation, size, ..
        } = message.case;
        let (own, other) = match operation {
            Operation::Send | Operation::Write => (message.outbox, 0),
            Operation::Read => (0, message.outbox),
            Operation::Atomic => (ATOMIC_RESULT, 0),
        };
        let ours = self.attached.range(own, size)?;
        let theirs = message.remote.slice(other, size)?;
        macro_rules! post {
            ($qp:ident, $request:expr) => {{
                let mut batch = $qp.batch();
                for _ in 0..count {
                    self.posted += 1;
                    batch.post(
                        $request
                            .token(self.token)
                            .signaled(is_signaled(self.posted)),
                    )?;
                }
                batch.submit();
            }};
        }
        macro_rules! post_data {
            ($qp:ident, |$data:ident| $request:expr) => {
                match message.inline {
                    Some($data) => post!($qp, $request),
                    None => {
                        let $data = ours;
                        post!($qp, $request)
                    }
                }
            };
        }
        macro_rules! post_on_srd {
            ($qp:ident, $request:expr) => {{
                $qp.post_batch((0..count).map(|_| $request.token(self.token)))?;
                self.posted += count;
            }};
        }
        match (&mut self.qp, operation) {
            (Qp::Rc(qp), Operation::Send) => post_data!(qp, |data| SendRequest::new(data)),
            (Qp::Uc(qp), Operation::Send) => post_data!(qp, |data| SendRequest::new(data)),
            (Qp::Ud(qp, to), Operation::Send) => {
                post_data!(qp, |data| SendRequest::new(data).to(to))
            }
            (Qp::Rc(qp), Operation::Write) => {
                post_data!(qp, |data| WriteRequest::new(data, theirs))
            }
            (Qp::Uc(qp), Operation::Write) => {
                post_data!(qp, |data| WriteRequest::new(data, theirs))
            }
            (Qp::Rc(qp), Operation::Read) => post!(qp, ReadRequest::new(ours, theirs)),
            (Qp::Rc(qp), Operation::Atomic) => post!(qp, AtomicRequest::fetch_add(ours, theirs, 1)),
            (Qp::Srd(qp, to), Operation::Send) => match message.inline {
                Some(data) => post_on_srd!(qp, SrdRequest::send(data, to)),
                None => post_on_srd!(qp, SrdRequest::send(ours, to)),
            },
            (Qp::Srd(qp, to), Operation::Write) if message.case.uses_receives => {
                post_on_srd!(qp, SrdRequest::write(ours, theirs, to).immediate(0))
            }
            (Qp::Srd(qp, to), Operation::Write) => {
                post_on_srd!(qp, SrdRequest::write(ours, theirs, to))
            }
            (Qp::Srd(qp, to), Operation::Read) => {
                post_on_srd!(qp, SrdRequest::read(ours, theirs, to))
            }
            _ => bail!("this transport has no {operation:?}"),
        }
        Ok(())
    }
}
