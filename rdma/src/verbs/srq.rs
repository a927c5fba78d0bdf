//! Shared receive queues.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use rdma_providers::driver::SharedSpec;

use crate::datapath::shared::SharedQueue;
use crate::datapath::shared_recv::SharedReceiver;
use crate::memory::domain::ProtectionDomain;
use crate::memory::{Attached, Attachment, Writable};
use crate::types::error::{Error, Refused, Result, check_count};
pub use crate::types::ids::SharedReceiveQueueId;
use crate::types::transport::{CanShareReceives, Transport};
use crate::types::util::next_id;
use crate::verbs::qp::RecvCaps;
use crate::work::completion::Completion;
use crate::work::request::{PostError, Sink, post_each};

/// Receives that any number of queue pairs of transport `T` draw on, so that idle connections hold
/// no memory. Each completes on the completion queue of the queue pair that took it.
///
/// A queue pair that fails, or is reset or dropped, gives back the receive that it had begun to fill,
/// as a failed completion. The others stay here for the other queue pairs.
///
/// ```
/// use rdma::{RecvCaps, SendCaps, transport::Rc};
///
/// let device = rdma::Device::open("sim:mlx5")?;
/// let (pd, cq) = (device.protection_domain()?, device.completion_queue(1024)?);
/// let mut srq = pd.shared_receive_queue::<Rc>(RecvCaps::builder().depth(512).build())?;
/// srq.post_recv(pd.buffer(4096)?, 1)?;
/// let qp = pd.queue_pair::<Rc>().send(&cq, SendCaps::default()).shared_recv(&cq, &srq).create()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "ibv_srq", alias = "srq")]
pub struct SharedReceiveQueue<T: Transport> {
    receiver: SharedReceiver,
    handle: SharedReceiveQueueHandle<T>,
}

/// Names a [`SharedReceiveQueue`] when creating queue pairs, while another thread posts to it.
#[derive(Clone)]
pub struct SharedReceiveQueueHandle<T: Transport> {
    pub(crate) queue: Arc<SharedQueue>,
    transport: PhantomData<T>,
}

impl ProtectionDomain {
    /// Creates a shared receive queue for this domain's queue pairs of transport `T`.
    ///
    /// # Errors
    /// The caps are 0 or above the device's limits, or the locked-memory limit is reached.
    #[doc(alias = "ibv_create_srq")]
    pub fn shared_receive_queue<T: CanShareReceives>(
        &self,
        caps: RecvCaps,
    ) -> Result<SharedReceiveQueue<T>> {
        let (operation, context) = ("create a shared receive queue", self.context());
        let limits = &context.attributes;
        if limits.max_shared_queues == 0 {
            return Err(Error::Unsupported {
                operation,
                reason: "this device has none".to_owned(),
            });
        }
        let size = caps.checked(
            T::IS_DATAGRAM,
            limits.max_shared_depth,
            limits.max_shared_segments,
        )?;
        let id = next_id();
        let spec = SharedSpec {
            id,
            domain: self.domain(),
            size,
        };
        let new = context
            .driver
            .create_shared_queue(&spec)
            .map_err(|error| context.explain(operation, error))?;
        let sizes = (size.depth, caps.segments as u32);
        let (receiver, queue) = SharedQueue::new(id, new, self, sizes, T::IS_DATAGRAM)?;
        Ok(SharedReceiveQueue {
            receiver,
            handle: SharedReceiveQueueHandle {
                queue,
                transport: PhantomData,
            },
        })
    }
}

impl<T: Transport> SharedReceiveQueue<T> {
    /// Offers memory for the next message to any of its queue pairs.
    ///
    /// # Errors
    /// The queue is full, or the memory is past one of its limits. The error holds the buffers.
    #[doc(alias = "ibv_post_srq_recv")]
    #[inline(always)]
    pub fn post_recv<P: Sink>(&mut self, into: P, token: u64) -> Result<(), PostError> {
        self.receiver.post(into, token, T::IS_DATAGRAM, true)
    }

    /// Posts each receive with its token, rings the doorbell once, and says how many there were.
    ///
    /// # Errors
    /// It stops at the first that is refused; [`PostError::posted`] counts those before it.
    #[inline]
    pub fn post_recv_batch<P: Sink>(
        &mut self,
        receives: impl IntoIterator<Item = (P, u64)>,
    ) -> Result<usize, PostError> {
        let post = |receiver: &mut SharedReceiver, (into, token)| {
            receiver.post(into, token, T::IS_DATAGRAM, false)
        };
        post_each(&mut self.receiver, receives, post, SharedReceiver::ring)
    }

    /// Keeps `region` alive, so that receives can name ranges of it with no further system call. It
    /// is let go at [`detach`](Self::detach), or with the queue.
    ///
    /// After [`DeviceMemory`](crate::DeviceMemory) is attached, new queue pairs of this queue are
    /// created with [`InlineScatter::Off`](crate::InlineScatter::Off).
    ///
    /// ```
    /// use rdma::{RecvCaps, rights::LocalOnly, transport::Rc};
    ///
    /// let pd = rdma::Device::open("sim:mlx5")?.protection_domain()?;
    /// let mut srq = pd.shared_receive_queue::<Rc>(RecvCaps::default())?;
    /// let slots = pd.buffer(16 * 4096)?.expose(LocalOnly)?;
    /// let attached = srq.attach(&slots)?;
    /// for slot in 0..16 {
    ///     srq.post_recv(attached.range(slot * 4096, 4096)?, slot as u64)?;
    /// }
    /// # Ok::<(), rdma::Error>(())
    /// ```
    ///
    /// # Errors
    /// It is not registered in this queue's protection domain; or it is device memory, and a queue
    /// pair that scatters has already been created on this queue.
    pub fn attach<M: Writable>(&mut self, region: &M) -> Result<Attached<M>> {
        let queue = &self.handle.queue;
        let (whole, keeper) = region.attach_in(queue.domain.id()).ok_or_else(|| {
            let reason = "it is not registered in the queue's protection domain (add the domain with `also_in`)";
            Error::invalid("attach the region", reason)
        })?;
        let uses = Arc::default();
        let attachment = Attachment {
            uses: Arc::clone(&uses),
            _region: keeper,
        };
        self.receiver.attach(queue, whole, attachment)?;
        Ok(Attached::new(queue.id, whole, uses))
    }

    /// Lets go of a region. Receives cannot be withdrawn, so messages must first have used them up.
    ///
    /// # Errors
    /// A receive into it, or an earlier one into any region, has yet to be polled; or it belongs to
    /// another queue.
    pub fn detach<M: Writable>(
        &mut self,
        attached: Attached<M>,
    ) -> Result<(), Refused<Attached<M>>> {
        let (operation, queue) = ("detach the region", &self.handle.queue);
        if attached.queue_pair() != queue.id {
            let error = Error::invalid(operation, "it is attached to another queue");
            return Err(Refused::new(error, attached));
        }
        if self.receiver.is_using(queue, attached.uses()) {
            let reason = "a receive that names it is outstanding (poll its completion, or destroy the queue)";
            return Err(Refused::new(Error::InUse { operation, reason }, attached));
        }
        drop(attached);
        self.receiver.release_abandoned_attachments(queue);
        Ok(())
    }

    /// How many receives it can hold.
    pub fn depth(&self) -> usize {
        self.handle.queue.depth as usize
    }

    /// How many receives are posted and not yet polled.
    pub fn outstanding(&self) -> usize {
        self.receiver.outstanding()
    }

    /// Asks for one [`SharedQueueLow`](crate::Event::SharedQueueLow) event, when a message leaves
    /// fewer than `limit` receives.
    ///
    /// # Errors
    /// `limit` is 0 or not below the depth.
    #[doc(alias = "ibv_modify_srq", alias = "srq_limit")]
    pub fn arm_limit(&self, limit: usize) -> Result<()> {
        let queue = &self.handle.queue;
        let limit = check_count("a shared receive queue's limit", limit, self.depth() - 1)?;
        let armed = queue
            .domain
            .context()
            .driver
            .set_shared_limit(&queue.object, limit);
        armed.map_err(|errno| Error::kernel("set a shared receive queue's limit", errno))
    }

    /// What events call it.
    pub fn id(&self) -> SharedReceiveQueueId {
        SharedReceiveQueueId(self.handle.queue.id)
    }

    /// A handle for creating queue pairs on other threads.
    pub fn handle(&self) -> SharedReceiveQueueHandle<T> {
        self.handle.clone()
    }

    /// Destroys it, and gives back its receives as cancelled. Their queue-pair id is no queue
    /// pair's. Dropping it instead drops their buffers, once its last queue pair is gone.
    ///
    /// This is also how receives come back after their device was unplugged, or after a completion
    /// queue overflowed and lost their completions.
    ///
    /// # Errors
    /// It has a handle or a queue pair, or a dropped queue pair's completion queue may still hold one
    /// of its receives.
    #[doc(alias = "ibv_destroy_srq")]
    pub fn destroy(self) -> Result<Vec<Completion>, Refused<Self>> {
        let operation = "destroy the shared receive queue";
        self.handle.queue.await_dropped_queue_pairs();
        let Self {
            receiver,
            mut handle,
        } = self;
        let reason =
            "it is in use (drop its queue pairs and handles, then poll their completion queues)";
        Arc::get_mut(&mut handle.queue)
            .ok_or(Error::InUse { operation, reason })
            .and_then(|queue| {
                queue
                    .destroy()
                    .map_err(|errno| Error::kernel(operation, errno))
            })
            .map_err(|error| Refused::new(error, Self { receiver, handle }))
    }
}

impl<T: Transport> AsRef<SharedReceiveQueueHandle<T>> for SharedReceiveQueue<T> {
    fn as_ref(&self) -> &SharedReceiveQueueHandle<T> {
        &self.handle
    }
}

impl<T: Transport> AsRef<Self> for SharedReceiveQueueHandle<T> {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl<T: Transport> fmt::Debug for SharedReceiveQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedReceiveQueue")
            .field("id", &self.id())
            .field("depth", &self.depth())
            .finish()
    }
}

impl<T: Transport> fmt::Debug for SharedReceiveQueueHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SharedReceiveQueueHandle")
            .field(&self.queue.id)
            .finish()
    }
}
