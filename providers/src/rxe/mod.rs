//! Soft-RoCE: the kernel's software device, whose rings the kernel allocates and serves.
#![allow(unsafe_code)]

mod cq;
mod recv;
mod ring;
mod send;
mod wqe;

use std::sync::Arc;

use rdma_sys::abi::{self, ModifyQp, QpAttrMask, qp_state, rxe};
use rdma_sys::{DeviceInfo, Errno, Kernel, Object, Verbs};
use zerocopy::IntoBytes;

pub use self::cq::CompletionQueue;
pub use self::recv::{RecvQueue, SharedQueue};
use self::ring::Ring;
pub use self::send::SendQueue;
use crate::Error;
use crate::dispatch::{AnyCompletionRing, AnyRecvRing, AnySendRing, AnySharedRing};
use crate::driver::{
    Capabilities, CompletionSpec, Domain, NewCompletionQueue, NewQueuePair, NewSharedQueue,
    QueuePairSpec, Receives, Route, Scatter, SharedSpec, Transport,
};
use crate::uverbs::Family;
use crate::work::AddressVector;

/// The kernel's limit, which no query reports.
const MAX_INLINE: u32 = 512;

pub(crate) fn open(kernel: Arc<dyn Kernel>, info: DeviceInfo) -> Result<Box<dyn Family>, Error> {
    if info.abi_version != rxe::ABI_VERSION {
        return Err(Error::Unsupported(format!(
            "the rxe driver has ABI version {}, and only {} is supported",
            info.abi_version,
            rxe::ABI_VERSION
        )));
    }
    Ok(Box::new(Rxe {
        verbs: Verbs::open(kernel, info, &[], &mut [])?,
    }))
}

struct Rxe {
    verbs: Arc<Verbs>,
}

impl Family for Rxe {
    fn verbs(&self) -> &Arc<Verbs> {
        &self.verbs
    }

    fn create_domain(&self) -> Result<Domain, Error> {
        Ok(Domain {
            object: Arc::new(self.verbs.alloc_pd(&mut [])?),
            number: 0,
        })
    }

    fn create_completion_queue(&self, spec: &CompletionSpec) -> Result<NewCompletionQueue, Error> {
        let mut response = rxe::CreateCqResp::default();
        // SAFETY: there is no driver request, so it names no memory.
        let (object, _) = unsafe {
            self.verbs
                .create_cq(&spec.command(spec.entries), &[], response.as_mut_bytes())
        }?;
        let ring = Ring::map(&self.verbs, response.mi, spec.entries, size_of::<abi::Wc>())?;
        let capacity = ring.capacity();
        let queue = CompletionQueue::new(ring, self.verbs.clone(), object.handle());
        let probe = queue.probe();
        Ok(NewCompletionQueue {
            object,
            capacity,
            ring: AnyCompletionRing::Other(Box::new(queue)),
            probe,
        })
    }

    fn create_shared_queue(&self, spec: &SharedSpec<'_>) -> Result<NewSharedQueue, Error> {
        let mut response = rxe::CreateSrqResp::default();
        // SAFETY: there is no driver request, so it names no memory.
        let (object, _) = unsafe {
            self.verbs
                .create_srq(&spec.command(), &[], response.as_mut_bytes())
        }?;
        let indices = spec.size.depth;
        let queue = SharedQueue::new(
            RecvQueue::map(&self.verbs, response.mi, spec.size)?,
            indices,
        );
        Ok(NewSharedQueue {
            object,
            ring: AnySharedRing::Other(Box::new(queue)),
            indices,
        })
    }

    fn create_queue_pair(&self, spec: &QueuePairSpec<'_>) -> Result<NewQueuePair, Error> {
        if spec.inline > MAX_INLINE {
            let (asked, limit) = (spec.inline.into(), MAX_INLINE.into());
            return Err(Error::Limit {
                what: "inline data",
                asked,
                limit,
            });
        }
        let mut response = rxe::CreateQpResp::default();
        // SAFETY: there is no driver request, so it names no memory.
        let (object, created) = unsafe {
            self.verbs
                .create_qp(&spec.command(), &[], response.as_mut_bytes())
        }?;

        // Segments and inline data share the room after a WQE.
        let inline = spec
            .inline
            .max(spec.send_segments * size_of::<rxe::Sge>() as u32);
        let wqe_bytes = size_of::<rxe::SendWqe>() + inline as usize;
        let ring = Ring::map(&self.verbs, response.sq_mi, spec.send_depth, wqe_bytes)?;
        let recv = match spec.receives {
            Receives::Own(size) => Some(RecvQueue::map(&self.verbs, response.rq_mi, size)?),
            Receives::Shared(_) => None,
        };
        Ok(NewQueuePair {
            number: created.qpn,
            queue: created.qpn,
            send: AnySendRing::Other(Box::new(SendQueue::new(
                ring,
                self.verbs.clone(),
                object.handle(),
            ))),
            capabilities: Capabilities {
                inline,
                inline_within_mtu: false,
                immediates: true,
                fences: true,
                counter_mask: u16::MAX,
                can_post_nothing: spec.transport != Transport::Ud,
                scatter: Scatter::Off,
                // With no doorbell, a receive posted in the error state would never be flushed.
                flushes_on_request: true,
            },
            recv: recv.map(|queue| AnyRecvRing::Other(Box::new(queue))),
            inline_receives: None,
            unordered: None,
            object,
        })
    }

    fn create_address(&self, domain: &Domain, route: &Route) -> Result<AddressVector, Error> {
        let mut response = rxe::CreateAhResp::default();
        let object =
            self.verbs
                .create_ah(&domain.object, &route.attributes(), response.as_mut_bytes())?;
        object.keep(domain.object.clone());
        if response.ah_num == 0 {
            let reason = "datagrams on rxe need Linux 5.16 or later, which numbers address handles";
            return Err(Error::Unsupported(reason.to_owned()));
        }
        let words = [response.ah_num.into(), 0, 0, 0, 0, 0];
        Ok(AddressVector {
            words,
            object: Some(Arc::new(object)),
        })
    }

    fn set_shared_limit(&self, queue: &Object, limit: u32) -> Result<(), Errno> {
        // Only a resize uses the address that follows the command, but the kernel insists on one.
        self.verbs.set_srq_limit(queue, limit, 0_u64.as_bytes())
    }

    fn modify_queue_pair(&self, queue_pair: &Object, command: &ModifyQp) -> Result<(), Errno> {
        self.verbs.modify_qp(queue_pair, command)?;
        // Linux 6.12 notes where its requester resumes before it discards the outstanding sends,
        // and would later run their wiped slots as WRITEs. A second reset notes the right place.
        let sets_state = command.attr_mask & QpAttrMask::STATE.bits() != 0;
        if sets_state && command.qp_state == qp_state::RESET {
            self.verbs.modify_qp(queue_pair, command)?;
        }
        Ok(())
    }
}
