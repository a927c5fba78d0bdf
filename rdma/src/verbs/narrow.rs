//! What connections need of the verbs layer beyond its public API.

use std::any::Any;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use rdma_providers::driver::Transport as Kind;
use rdma_providers::work::Operation;

use super::cq::{CompletionQueue, CompletionQueueHandle};
use super::qp::AnyQueuePair;
use super::srq::SharedReceiveQueue;
use crate::datapath::pair::PairState;
use crate::device::Observer;
use crate::lifeline::Lifeline;
use crate::rights::WriteOnly;
use crate::state::{OwnRq, Receives};
use crate::transport::{Connected, Rc};
use crate::types::error::{Refused, Result};
use crate::types::util::Sealed;
pub(crate) use crate::work::request::local::Local;
use crate::work::request::plan::{Plan, Split, local_in};
use crate::{
    Attachable, Attached, Buffer, Buffers, Cause, PostError, PostErrorKind, ProtectionDomain,
    QueuePairId, RemoteSlice, Request, SendRequest, SharedReceiveQueueId, Source, WriteRequest,
};

/// A request for a connected transport, taken apart. It is always signalled.
#[derive(Clone, Copy)]
pub(crate) struct Parts<L> {
    plan: Plan<'static>,
    /// It was checked only as a request for RC.
    needs_rc: bool,
    pub local: L,
}

/// Whether a request of this type borrows registered memory, and so cannot be kept for later.
pub(crate) const fn borrows<Q: Split>() -> bool {
    Q::Local::BORROWS
}

/// Whether it uses up one of the peer's receives.
pub(crate) fn takes_receive(request: &impl Split) -> bool {
    request.takes_receive()
}

impl<L: Local> Parts<L> {
    #[inline(always)]
    pub fn of<T: Connected, Q: Request<T> + Split<Local = L>>(request: Q) -> Self {
        let (plan, local) = request.split();
        Self {
            plan: plan.signaled_and_unaddressed(),
            needs_rc: T::KIND == Kind::Rc,
            local,
        }
    }

    pub fn into_buffers(self) -> Buffers {
        self.local.into_buffers()
    }
}

impl<L: Source> Parts<L> {
    /// A SEND for RC.
    pub fn send(payload: L) -> Self {
        Self::of::<Rc, _>(SendRequest::new(payload))
    }
}

impl Parts<()> {
    /// A WRITE of no bytes, which the peer's device acknowledges with no help from its program.
    pub fn probe() -> Self {
        let nowhere = RemoteSlice::<WriteOnly>::from_parts(0, 0, 0).expect("it is in range");
        Self::of::<Rc, _>(WriteRequest::new((), nowhere))
    }
}

impl<L> Parts<L> {
    #[inline(always)]
    pub fn is_send(&self) -> bool {
        matches!(self.plan.operation, Operation::Send { .. })
    }

    #[inline(always)]
    pub fn takes_receive(&self) -> bool {
        let is_announced = |immediate: Option<u32>| immediate.is_some();
        self.is_send()
            || matches!(self.plan.operation, Operation::Write { immediate, .. } if is_announced(immediate))
    }

    /// The same request with other memory. Only a source may replace a source.
    #[inline(always)]
    pub fn with<M>(&self, local: M) -> Parts<M> {
        Parts {
            plan: self.plan,
            needs_rc: self.needs_rc,
            local,
        }
    }

    pub fn replace<M>(self, local: M) -> (Parts<M>, L) {
        (self.with(local), self.local)
    }

    pub fn map<M>(self, convert: impl FnOnce(L) -> M) -> Parts<M> {
        let (rest, local) = self.replace(());
        rest.with(convert(local))
    }
}

impl<L> Sealed for Parts<L> {}
#[diagnostic::do_not_recommend]
impl<L: Local> Request<Rc> for Parts<L> {}

impl<L: Local> Split for Parts<L> {
    type Local = L;

    #[inline(always)]
    fn plan<'a>(&self) -> Plan<'a>
    where
        Self: 'a,
    {
        self.plan
    }

    local_in!(local);
}

impl<T: Connected, R: Receives> AnyQueuePair<T, R> {
    pub(crate) fn is_reliable(&self) -> bool {
        self.core.transport == Kind::Rc
    }

    pub(crate) fn completes_on(&self, cq: &CompletionQueueHandle) -> bool {
        let mut queues = self.core.queues.completion_queues.iter();
        queues.all(|queue| Arc::ptr_eq(queue, &cq.0))
    }

    pub(crate) fn shared_queue(&self) -> Option<SharedReceiveQueueId> {
        let shared = self.core.queues.shared.as_ref();
        shared.map(|slots| SharedReceiveQueueId(slots.id))
    }

    pub(crate) fn sends_posted(&self) -> usize {
        self.core.queues.sender.outstanding()
    }

    pub(crate) fn receives_posted(&self) -> usize {
        self.core.queues.receiver.outstanding()
    }

    /// Posts as many of the buffers as its own receive queue has room for.
    #[inline(always)]
    pub(crate) fn post_receives(&mut self, stock: &mut Vec<Buffer>) -> Result<(), PostErrorKind> {
        while !stock.is_empty()
            && self.recv_room() > 0
            && let Some(buffer) = stock.pop()
        {
            let posted = self.core.post_recv::<T, _>(buffer, 0);
            posted.map_err(|error| error.kind())?;
        }
        Ok(())
    }
}

/// An RC or UC queue pair in RTS, with either kind of receive queue.
pub(crate) struct ConnectedPair(AnyQueuePair<Rc, OwnRq>);

#[cfg_attr(
    not(feature = "tokio"),
    allow(dead_code, reason = "only a runtime's shell uses it")
)]
impl ConnectedPair {
    pub fn new<T: Connected, R: Receives>(qp: AnyQueuePair<T, R>) -> Self {
        Self(AnyQueuePair::of(qp.core))
    }

    #[inline(always)]
    pub fn post<L: Local>(&mut self, request: Parts<L>) -> Result<(), PostError> {
        assert!(self.is_reliable() || !request.needs_rc);
        self.0.post(request)
    }

    #[inline(always)]
    pub fn post_receives(&mut self, stock: &mut Vec<Buffer>) -> Result<(), PostErrorKind> {
        self.0.post_receives(stock)
    }

    pub fn id(&self) -> QueuePairId {
        self.0.id()
    }

    pub fn domain(&self) -> &ProtectionDomain {
        self.0.protection_domain()
    }

    #[inline(always)]
    pub fn is_reliable(&self) -> bool {
        self.0.is_reliable()
    }

    pub fn send_room(&self) -> usize {
        self.0.send_room()
    }

    pub fn receives_posted(&self) -> usize {
        self.0.receives_posted()
    }

    pub fn max_inline(&self) -> usize {
        self.0.max_inline()
    }

    pub fn max_message(&self) -> usize {
        self.0.max_message().unwrap_or(0)
    }

    pub fn peer_is_foreign(&self) -> bool {
        self.0.core.peer_is_foreign()
    }

    pub fn take_lifeline(&mut self) -> Option<Lifeline> {
        self.0.core.lifeline.take()
    }

    /// What is known to have gone wrong, without asking the kernel.
    pub fn first_cause(&self) -> Option<Cause> {
        self.0.core.pair().health().first_cause
    }

    /// After an abort: for how much longer a shared queue may complete a receive for it.
    pub fn draining_for(&self) -> Option<Duration> {
        self.0.core.draining_for()
    }

    pub fn abort(&self) {
        // If this is refused, the requests still end by themselves or with the device.
        let _ = self.0.core.pair().abort(Cause::Aborted);
    }

    pub fn attach<M: Attachable>(&mut self, region: &M) -> Result<Attached<M>> {
        self.0.attach(region)
    }

    pub fn detach<M: Attachable>(&mut self, it: Attached<M>) -> Result<(), Refused<Attached<M>>> {
        self.0.detach(it)
    }
}

/// A queue pair that somebody else owns.
pub(crate) struct Observed(Arc<PairState>);

impl Observed {
    /// `None` if it has been destroyed.
    pub fn find(cq: &CompletionQueueHandle, id: QueuePairId) -> Option<Self> {
        let found: Arc<dyn Any + Send + Sync> = cq.0.context.queue_pairs.get(id.0)?;
        found.downcast().ok().map(Self)
    }

    pub fn generation(&self) -> u32 {
        self.0.generation()
    }

    pub fn is_shared(&self) -> bool {
        self.0.is_shared()
    }

    pub fn abort(&self) {
        let _ = self.0.abort(Cause::Aborted);
    }
}

/// Tells an observer what no completion says, until it is dropped. Its descriptor is readable when
/// there are events to [collect](Self::collect_events).
pub(crate) struct Subscription(CompletionQueueHandle);

impl Subscription {
    pub fn new(cq: &CompletionQueue, observer: Arc<dyn Observer>) -> Self {
        let cq = cq.handle();
        cq.0.context.observers.insert(cq.0.id, &observer);
        Self(cq)
    }

    /// The program can still take them from its device.
    pub fn collect_events(&self) {
        self.0.0.context.collect_events();
    }
}

impl AsFd for Subscription {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.0.context.driver.events()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.0.0.context.observers.remove(self.0.0.id);
    }
}

impl SharedReceiveQueue<Rc> {
    pub(crate) fn domain(&self) -> &ProtectionDomain {
        &self.as_ref().queue.domain
    }
}

impl CompletionQueue {
    pub(crate) fn locked_memory_limit(&self) -> Option<u64> {
        self.as_ref().0.context.locked_memory_limit()
    }

    pub(crate) fn is_iwarp(&self) -> bool {
        self.as_ref().0.context.info.is_iwarp()
    }
}
