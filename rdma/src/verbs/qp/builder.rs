//! Creating queue pairs.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use rdma_providers::completion::Side;
use rdma_providers::driver::{self, QueuePairSpec, Scatter, Transport as Kind};
use rdma_providers::work::MAX_SEGMENTS;

use super::caps::DEFAULT_Q_KEY;
use super::core::{Core, Membership};
use super::moves::whole_power_of_two;
use super::{InlineScatter, QueuePair, QueuePairId, RecvCaps, SendCaps, Stage};
use crate::datapath::inbox::Room;
use crate::datapath::ledger::Ledger;
use crate::datapath::pair::Pair;
use crate::datapath::prefixes::Prefixes;
use crate::datapath::receiver::Receiver;
use crate::datapath::send::Sender;
use crate::datapath::shared::SharedSlots;
use crate::memory::domain::ProtectionDomain;
use crate::types::error::{Error, Result, check_count, check_range};
use crate::types::last_failure;
use crate::types::state::{NoReceivesYet, OwnRq, OwnSq, Receives, Reset, Sends, SharedRq, Unset};
use crate::types::transport::{CanShareReceives, Datagram, Reliable, SameTransport, Transport};
use crate::types::util::next_id;
use crate::verbs::cq::{self, CompletionQueueHandle};
use crate::verbs::srq::SharedReceiveQueueHandle;
use crate::work::request::local::Scope;

const CREATE: &str = "create a queue pair";
/// A CQE's 16-bit counter must tell all outstanding requests apart.
const MAX_SEND_DEPTH: usize = 1 << 15;
const DEFAULT_READ_DEPTH: u8 = 16;

/// Describes a [`QueuePair`]. It needs a [send queue](Self::send), and either a
/// [receive queue](Self::recv) or a [shared one](Self::shared_recv).
///
/// ```
/// use rdma::{RecvCaps, SendCaps, transport::Rc};
///
/// let device = rdma::Device::open("sim:mlx5")?;
/// let (pd, cq) = (device.protection_domain()?, device.completion_queue(512)?);
/// let qp = pd
///     .queue_pair::<Rc>()
///     .send(&cq, SendCaps::builder().depth(256).build())
///     .recv(&cq, RecvCaps::builder().depth(256).build())
///     .read_depth(4)
///     .create()?;
/// # Ok::<(), rdma::Error>(())
/// ```
#[doc(alias = "ibv_qp_init_attr")]
#[must_use = "it creates nothing until `create`"]
pub struct QueuePairBuilder<T: Transport, Sq = Unset, Rq = Unset> {
    wishes: Wishes,
    marker: PhantomData<(T, Sq, Rq)>,
}

#[derive(Clone)]
struct Wishes {
    domain: ProtectionDomain,
    send: Option<(Arc<cq::Shared>, SendCaps)>,
    recv: Option<(Arc<cq::Shared>, Source)>,
    read_depth: Option<u8>,
    q_key: u32,
    scatter: InlineScatter,
    overcommit: bool,
}

#[derive(Clone)]
enum Source {
    Own(RecvCaps),
    Shared(Arc<SharedSlots>),
}

impl ProtectionDomain {
    /// Starts describing a queue pair of [transport](crate::transport) `T`.
    pub fn queue_pair<T: Transport>(&self) -> QueuePairBuilder<T> {
        QueuePairBuilder::of(Wishes {
            domain: self.clone(),
            send: None,
            recv: None,
            read_depth: None,
            q_key: DEFAULT_Q_KEY,
            scatter: InlineScatter::default(),
            overcommit: false,
        })
    }
}

impl<T: Transport, Sq, Rq> QueuePairBuilder<T, Sq, Rq> {
    fn of(wishes: Wishes) -> Self {
        Self {
            wishes,
            marker: PhantomData,
        }
    }

    /// Gives it a send queue, whose requests complete on `cq`.
    pub fn send(
        self,
        cq: &impl AsRef<CompletionQueueHandle>,
        caps: SendCaps,
    ) -> QueuePairBuilder<T, OwnSq, Rq> {
        QueuePairBuilder::of(Wishes {
            send: Some((cq.as_ref().0.clone(), caps)),
            ..self.wishes
        })
    }

    /// Gives it a receive queue of its own, whose receives complete on `cq`.
    pub fn recv(
        self,
        cq: &impl AsRef<CompletionQueueHandle>,
        caps: RecvCaps,
    ) -> QueuePairBuilder<T, Sq, OwnRq>
    where
        Rq: NoReceivesYet,
    {
        QueuePairBuilder::of(Wishes {
            recv: Some((cq.as_ref().0.clone(), Source::Own(caps))),
            ..self.wishes
        })
    }

    /// Makes it take its receives from `srq`. They complete on `cq`.
    pub fn shared_recv<U: SameTransport<T>>(
        self,
        cq: &impl AsRef<CompletionQueueHandle>,
        srq: &impl AsRef<SharedReceiveQueueHandle<U>>,
    ) -> QueuePairBuilder<T, Sq, SharedRq>
    where
        T: CanShareReceives,
        Rq: NoReceivesYet,
    {
        let source = Source::Shared(srq.as_ref().slots.clone());
        QueuePairBuilder::of(Wishes {
            recv: Some((cq.as_ref().0.clone(), source)),
            ..self.wishes
        })
    }

    /// Sets how many READs and atomics may be in flight at once, in each direction; more just wait
    /// their turn. It is rounded down to a power of two. The default is 16, or the device's limit.
    #[doc(alias = "max_rd_atomic", alias = "max_dest_rd_atomic")]
    pub fn read_depth(self, depth: u8) -> Self
    where
        T: Reliable,
    {
        Self::of(Wishes {
            read_depth: Some(depth),
            ..self.wishes
        })
    }

    /// Sets the number that datagrams to it must carry. The default is `0x1111_1111`. One with its
    /// top bit set needs privilege.
    #[doc(alias = "qkey")]
    pub fn q_key(self, q_key: u32) -> Self
    where
        T: Datagram,
    {
        Self::of(Wishes {
            q_key,
            ..self.wishes
        })
    }

    /// Chooses which small payloads the device may leave for the CPU to copy.
    #[doc(alias = "scatter_to_cqe")]
    pub fn inline_scatter(self, scatter: InlineScatter) -> Self {
        Self::of(Wishes {
            scatter,
            ..self.wishes
        })
    }

    /// Skips the check that the completion queues have room for every request that could be
    /// outstanding. If one then [overflows](crate::Event::CompletionQueueFailed), its queue pairs
    /// fail.
    pub fn overcommit(self) -> Self {
        Self::of(Wishes {
            overcommit: true,
            ..self.wishes
        })
    }

    /// Creates a queue pair. The builder can create more.
    ///
    /// # Errors
    /// A size is 0 or above the device's limit, a completion queue has too little room left, the
    /// device lacks the transport, or the locked-memory limit is reached.
    #[doc(alias = "ibv_create_qp")]
    pub fn create(&self) -> Result<QueuePair<T, Reset, Rq>>
    where
        Sq: Sends,
        Rq: Receives,
    {
        let core = self.wishes.create(T::KIND);
        core.map(QueuePair::of).inspect_err(last_failure::record)
    }
}

impl Wishes {
    fn create(&self, transport: Kind) -> Result<Box<Core>> {
        let ((send_cq, send), (recv_cq, source)) = self
            .send
            .as_ref()
            .zip(self.recv.as_ref())
            .expect("the bounds of `create` hold");
        let (context, is_datagram) = (self.domain.context(), transport == Kind::Ud);
        let limits = &context.attributes;
        context.check_present(CREATE)?;
        for queue in [send_cq, recv_cq] {
            context.check_owns(CREATE, "completion queue", &queue.context)?;
        }
        let most = limits.max_depth.min(MAX_SEND_DEPTH);
        let send_depth = check_count("a send queue depth", send.depth, most)?;
        let most = limits.max_segments.min(MAX_SEGMENTS);
        let send_segments = check_count("a send segment count", send.segments, most)?;
        // The provider checks smaller numbers, and names its own limit.
        let inline = u32::try_from(send.inline).map_err(|_| {
            let reason = format!(
                "no device takes {} bytes of inline data (ask for 32, which all take)",
                send.inline
            );
            Error::invalid(CREATE, reason)
        })?;
        let most_reads = limits
            .max_reads_issued
            .min(limits.max_reads_served)
            .clamp(1, u8::MAX.into()) as u8;
        let read_depth = self
            .read_depth
            .unwrap_or(DEFAULT_READ_DEPTH.min(most_reads));
        check_range("a read depth", read_depth, 1, most_reads)?;
        let (receives, own, shared) = match source {
            Source::Own(caps) => (
                driver::Receives::Own(caps.checked(
                    is_datagram,
                    limits.max_depth,
                    limits.max_segments,
                )?),
                *caps,
                None,
            ),
            Source::Shared(slots) if slots.domain != self.domain => {
                return Err(Error::invalid(
                    CREATE,
                    "the shared receive queue belongs to another protection domain",
                ));
            }
            Source::Shared(slots) => (
                driver::Receives::Shared(&slots.object),
                RecvCaps {
                    depth: 0,
                    segments: 0,
                },
                Some(slots.clone()),
            ),
        };

        let id = next_id();
        let spec = QueuePairSpec {
            id,
            transport,
            domain: self.domain.domain(),
            send_cq: &send_cq.object,
            recv_cq: &recv_cq.object,
            send_depth,
            send_segments,
            inline,
            receives,
            scatter: match self.scatter {
                InlineScatter::Receives if !is_datagram => Scatter::Receives,
                InlineScatter::ReceivesAndReads if !is_datagram => Scatter::ReceivesAndReads,
                _ => Scatter::Off,
            },
        };
        let new = context
            .driver
            .create_queue_pair(&spec)
            .map_err(|error| context.explain(CREATE, error))?;
        let prefixes = (is_datagram && shared.is_none())
            .then(|| Prefixes::new(&self.domain, own.depth.next_power_of_two()))
            .transpose()?;
        let rooms = [
            Room::of(send_depth.into(), None),
            Room::of(own.depth as u64, shared.as_deref()),
        ];
        self.reserve([send_cq, recv_cq], rooms)?;
        if let Some(slots) = &shared {
            slots.add_consumer(recv_cq.id);
        }

        let pair = Arc::new(Pair {
            id: QueuePairId(id),
            queue: new.queue,
            send: Ledger::new(
                send_depth,
                send_segments,
                new.capabilities.counter_mask,
                new.capabilities.scatter == Scatter::ReceivesAndReads,
            ),
            recv: Ledger::new(
                own.depth as u32,
                own.segments as u32,
                0,
                new.capabilities.scatter != Scatter::Off,
            ),
            shared,
            prefixes,
            inline_receives: new.inline_receives,
            is_ethernet: Default::default(),
            flushes_on_request: new.capabilities.flushes_on_request,
            flush_after_post: Default::default(),
            attachments: Default::default(),
            health: Default::default(),
            object: new.object,
            context: context.clone(),
        });
        context.queue_pairs.insert(id, &(pair.clone() as _));
        context.await_teardowns();
        let join = |queue: &Arc<cq::Shared>, side: Side| Membership {
            queue: queue.clone(),
            opened: queue.inbox.open(&pair, side),
        };
        let scope = Scope {
            domain: self.domain.id(),
            queue_pair: id,
        };
        let read_segments = send.segments.min(limits.max_read_segments.max(1));
        Ok(Box::new(Core {
            memberships: [join(send_cq, Side::Send), join(recv_cq, Side::Receive)],
            receiver: Receiver::new(new.recv, pair.clone(), scope),
            sender: Sender::new(
                new.send,
                pair,
                scope,
                new.capabilities,
                limits.has_atomics,
                read_segments as u32,
            ),
            stage: Stage::Reset,
            link: None,
            lifeline: Default::default(),
            transport,
            number: new.number,
            q_key: if is_datagram { self.q_key } else { 0 },
            read_depth: whole_power_of_two(read_depth),
            domain: self.domain.clone(),
        }))
    }

    fn reserve(&self, [send_cq, recv_cq]: [&Arc<cq::Shared>; 2], rooms: [Room; 2]) -> Result<()> {
        if Arc::ptr_eq(send_cq, recv_cq) {
            return send_cq.inbox.reserve(&rooms, self.overcommit);
        }
        send_cq.inbox.reserve(&rooms[..1], self.overcommit)?;
        recv_cq
            .inbox
            .reserve(&rooms[1..], self.overcommit)
            .inspect_err(|_| send_cq.inbox.release(rooms[0]))
    }
}

impl<T: Transport, Sq, Rq> Clone for QueuePairBuilder<T, Sq, Rq> {
    fn clone(&self) -> Self {
        Self::of(self.wishes.clone())
    }
}

impl<T: Transport, Sq, Rq> fmt::Debug for QueuePairBuilder<T, Sq, Rq> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueuePairBuilder")
            .field("transport", &T::KIND)
            .finish_non_exhaustive()
    }
}
