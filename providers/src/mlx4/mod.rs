//! ConnectX-2 and ConnectX-3.
#![allow(unsafe_code)]

pub mod geometry;
pub mod layout;

mod address;
mod context;
mod cq;
mod cursor;
mod doorbell;
mod qp;

mod recv;
mod send;
mod srq;
mod wqe;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rdma_sys::abi::{ModifyQp, QpAttrMask, mlx4};
use rdma_sys::{DeviceInfo, Errno, Kernel, Object, Verbs};
use zerocopy::IntoBytes;

use self::context::Context;
pub use self::cq::CompletionQueue;
use self::geometry::Shape;
pub use self::recv::RecvQueue;
pub use self::send::SendQueue;
pub use self::srq::SharedQueue;
use crate::Error;
use crate::connectx::record::RecordWord;
use crate::dispatch::{AnyCompletionRing, AnySharedRing};
use crate::driver::{
    CompletionSpec, Domain, NewCompletionQueue, NewQueuePair, NewSharedQueue, QueuePairSpec, Route,
    SharedSpec,
};
use crate::memory::{Records, pinning, ring_pages};
use crate::uverbs::Family;
use crate::work::AddressVector;

pub(crate) fn open(kernel: Arc<dyn Kernel>, info: DeviceInfo) -> Result<Box<dyn Family>, Error> {
    Ok(Box::new(Mlx4 {
        context: Arc::new(Context::open(kernel, info)?),
        records: Records::default(),
        numbers: Mutex::default(),
    }))
}

struct Mlx4 {
    context: Arc<Context>,
    records: Records,
    /// Each queue pair's number, by its handle. The kernel reuses handles, which bounds the map.
    numbers: Mutex<HashMap<u32, u32>>,
}

impl Mlx4 {
    fn numbers(&self) -> MutexGuard<'_, HashMap<u32, u32>> {
        self.numbers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Refuses a ring that the kernel sized otherwise, for the device would go past the buffer.
fn confirm(what: &str, reported: u32, expected: u32) -> Result<(), Error> {
    if reported == expected {
        return Ok(());
    }
    let text = format!("{reported} {what}, where {expected} were allocated");
    Err(Error::Unexpected(text))
}

impl Family for Mlx4 {
    fn verbs(&self) -> &Arc<Verbs> {
        &self.context.verbs
    }

    fn create_domain(&self) -> Result<Domain, Error> {
        let mut response = mlx4::AllocPdResp::default();
        Ok(Domain {
            object: Arc::new(self.verbs().alloc_pd(response.as_mut_bytes())?),
            number: response.pdn,
        })
    }

    fn create_completion_queue(&self, spec: &CompletionSpec) -> Result<NewCompletionQueue, Error> {
        // A queue that is never resized can fill the slot that the kernel adds for that.
        let spare_used = u32::from(spec.exact_size);
        let entries = spec.entries.saturating_sub(spare_used).max(1);
        let shape = Shape::completions(entries, self.context.cqe_stride);
        let (pages, record) = (ring_pages(shape.bytes())?, self.records.take()?);
        let request = mlx4::CreateCq {
            buf_addr: pages.address(),
            db_addr: record.address(),
        };
        let mut response = mlx4::CreateCqResp::default();
        let command = spec.command(shape.slots - 1);
        // SAFETY: the object keeps the pages and the record.
        let (object, reported) = unsafe {
            self.verbs()
                .create_cq(&command, request.as_bytes(), response.as_mut_bytes())
        }
        .map_err(pinning(pages.len()))?;
        object.keep(pages.clone());
        object.keep(record.clone());
        confirm("CQEs", reported, command.cqe)?;
        let (queue, probe) =
            CompletionQueue::new(&self.context, response.cqn, pages, shape, &record);
        Ok(NewCompletionQueue {
            object,
            capacity: reported + spare_used,
            ring: AnyCompletionRing::Mlx4(queue),
            probe,
        })
    }

    fn create_shared_queue(&self, spec: &SharedSpec<'_>) -> Result<NewSharedQueue, Error> {
        if spec.size.depth >= SharedQueue::MAX_SLOTS {
            return Err(Error::Limit {
                what: "a shared receive queue depth",
                asked: spec.size.depth.into(),
                limit: (SharedQueue::MAX_SLOTS - 1).into(),
            });
        }
        let shape = Shape::shared_receives(spec.size);
        let (pages, record) = (ring_pages(shape.bytes())?, self.records.take()?);
        let counter = RecordWord::new::<0>(&record);
        let queue = SharedQueue::new(pages.clone(), shape, spec.size.segments, counter);
        let request = mlx4::CreateSrq {
            buf_addr: pages.address(),
            db_addr: record.address(),
        };
        let mut response = mlx4::CreateSrqResp::default();
        // SAFETY: the object keeps the pages and the record.
        let (object, created) = unsafe {
            self.verbs()
                .create_srq(&spec.command(), request.as_bytes(), response.as_mut_bytes())
        }
        .map_err(pinning(pages.len()))?;
        object.keep(pages);
        object.keep(record);
        confirm("shared receive WQEs", created.max_wr, shape.slots - 1)?;
        Ok(NewSharedQueue {
            object,
            ring: AnySharedRing::Mlx4(queue),
            indices: shape.slots,
        })
    }

    fn create_queue_pair(&self, spec: &QueuePairSpec<'_>) -> Result<NewQueuePair, Error> {
        let created = qp::create(self, spec)?;
        self.numbers()
            .insert(created.object.handle(), created.number);
        Ok(created)
    }

    fn create_address(&self, domain: &Domain, route: &Route) -> Result<AddressVector, Error> {
        let on_ethernet = route.global.filter(|_| route.is_ethernet);
        let hop = on_ethernet.map(|global| global.next_hop(self.verbs()));
        let segment = address::segment(domain.number, route, hop.transpose()?);
        Ok(AddressVector {
            words: zerocopy::transmute!(segment),
            object: None,
        })
    }

    fn modify_queue_pair(&self, queue_pair: &Object, command: &ModifyQp) -> Result<(), Errno> {
        self.verbs().modify_qp(queue_pair, command)?;
        if command.attr_mask & QpAttrMask::PORT.bits() != 0
            && let Some(&number) = self.numbers().get(&queue_pair.handle())
        {
            self.context.assign_port(number, command.port_num);
        }
        Ok(())
    }
}
