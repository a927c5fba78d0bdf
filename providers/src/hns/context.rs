//! An open device: what its chip and its kernel can do.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use rdma_sys::abi::{ModifyQp, hns};
use rdma_sys::{DeviceInfo, Errno, Kernel, Object, Verbs};
use zerocopy::IntoBytes;

use super::layout::{HIP08, cqe};
use super::learnt::Learnt;
use super::ring::Register;
use super::{address, cq, qp, srq};
use crate::Error;
use crate::driver::{
    CompletionSpec, Domain, NewCompletionQueue, NewQueuePair, NewSharedQueue, QueuePairSpec, Route,
    SharedSpec,
};
use crate::memory::Records;
use crate::uverbs::Family;
use crate::work::AddressVector;

pub(super) struct Context {
    pub verbs: Arc<Verbs>,
    pub is_hip08: bool,
    pub cqe_bytes: usize,
    /// The most inline data, if the kernel sizes extension rings to hold it.
    pub extended_inline: Option<u32>,
    /// Every RC queue pair may get short payloads in its CQEs.
    pub payloads_in_cqes: bool,
    /// For the send queues that have a record and no page of their own.
    pub register: Register,
    pub records: Records,
    /// By handle. The kernel reuses the lowest free one, so dead entries do not pile up.
    learnt: Mutex<HashMap<u32, Weak<Learnt>>>,
}

pub(crate) fn open(kernel: Arc<dyn Kernel>, info: DeviceInfo) -> Result<Box<dyn Family>, Error> {
    if info.abi_version != hns::ABI_VERSION {
        return Err(Error::Unsupported(format!(
            "the hns driver has ABI version {}, and only {} is supported",
            info.abi_version,
            hns::ABI_VERSION
        )));
    }
    let request = hns::AllocUcontext {
        config: hns::config::EXSGE_FLAGS
            | hns::config::RQ_INLINE_FLAGS
            | hns::config::CQE_INLINE_FLAGS,
        reserved: 0,
    };
    let mut response = hns::AllocUcontextResp::default();
    let verbs = Verbs::open(kernel, info, request.as_bytes(), response.as_mut_bytes())?;
    let granted = |feature| response.config & feature != 0;
    let cqe_bytes = match response.cqe_size as usize {
        0 | cqe::BYTES => cqe::BYTES,
        // The create command names the size, so a chip with wider entries can still use these.
        cqe::WIDE_BYTES.. => cqe::WIDE_BYTES,
        other => return Err(Error::Unexpected(format!("CQEs of {other} bytes"))),
    };
    Ok(Box::new(Context {
        is_hip08: verbs.query_device()?.base.hw_ver == HIP08,
        cqe_bytes,
        extended_inline: granted(hns::config_resp::EXSGE_FLAGS).then_some(response.max_inline_data),
        payloads_in_cqes: granted(hns::config_resp::CQE_INLINE_FLAGS),
        register: Register::of_context(&verbs)?,
        records: Records::default(),
        learnt: Mutex::default(),
        verbs,
    }))
}

impl Context {
    pub fn learnt(&self) -> MutexGuard<'_, HashMap<u32, Weak<Learnt>>> {
        self.learnt.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn require_datagrams(&self) -> Result<(), Error> {
        if self.is_hip08 {
            let reason =
                "the hns HIP08 chip has no UD transport for user programs (use RC, or a HIP09)";
            return Err(Error::Unsupported(reason.to_owned()));
        }
        Ok(())
    }

    /// A register for a queue that the kernel gave no doorbell record.
    pub fn register_unless(&self, has_record: bool) -> Result<Option<Register>, Errno> {
        (!has_record)
            .then(|| Register::of_context(&self.verbs))
            .transpose()
    }
}

/// The kernel is never told a ring's size: it works it out, and the device goes by that.
pub(super) fn agree(what: &str, ours: u32, kernels: u32) -> Result<(), Error> {
    if ours == kernels {
        return Ok(());
    }
    Err(Error::Unexpected(format!(
        "{kernels} {what}, in a ring made for {ours}"
    )))
}

impl Family for Context {
    fn verbs(&self) -> &Arc<Verbs> {
        &self.verbs
    }

    fn create_domain(&self) -> Result<Domain, Error> {
        let mut response = hns::AllocPdResp::default();
        let object = Arc::new(self.verbs.alloc_pd(response.as_mut_bytes())?);
        Ok(Domain {
            object,
            number: response.pdn,
        })
    }

    fn create_completion_queue(&self, spec: &CompletionSpec) -> Result<NewCompletionQueue, Error> {
        cq::create(self, spec)
    }

    fn create_shared_queue(&self, spec: &SharedSpec<'_>) -> Result<NewSharedQueue, Error> {
        srq::create(self, spec)
    }

    fn create_queue_pair(&self, spec: &QueuePairSpec<'_>) -> Result<NewQueuePair, Error> {
        qp::create(self, spec)
    }

    fn create_address(&self, domain: &Domain, route: &Route) -> Result<AddressVector, Error> {
        address::create(self, domain, route)
    }

    fn modify_queue_pair(&self, queue_pair: &Object, command: &ModifyQp) -> Result<(), Errno> {
        let learnt = self
            .learnt()
            .get(&queue_pair.handle())
            .and_then(Weak::upgrade);
        let mut response = hns::ModifyQpResp::default();
        let result = self
            .verbs
            .modify_qp_with(queue_pair, command, &[], response.as_mut_bytes());
        learnt.map_or(result, |learnt| {
            learnt.note(command, result.map(|()| response))
        })
    }
}
