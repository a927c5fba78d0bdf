//! `sim:efa`: AWS's Elastic Fabric Adapter, and Linux 6.12's efa driver.
//!
//! | Option | Values | Default |
//! |---|---|---|
//! | `generation` | 0 has only SEND; 1 adds READ, RNR retries and strangers' addresses; 2 adds WRITE | 2 |
//! | `reorder` | `off` carries out requests in the order of posting, unless packets are lost | `on` |
//! | `sub-cqs` | how many rings make up a completion queue, from 1 to 8 | 1 |
//! | `tx-batch` | the most WQEs for one doorbell, or 0 for any number | 16 |
//! | `events` | `off` for firmware with no completion events, nor a doorbell for them | `on` |
//!
//! The limits are those that an `efa1` device reports.

mod addresses;
mod context;
mod cq;
mod maps;
mod qp;

use rdma_providers::efa::layout::{MAX_INLINE, MAX_SEND_SEGMENTS, WQE_BYTES};
use rdma_sys::abi::efa::{self, context_promise, device_cap, driver_data};
use rdma_sys::abi::{Access, driver_id};

use self::context::EfaContext;
use crate::Error;
use crate::frontend::{
    Call, Context, Errno, Family, FrontEnd, Limits, Link, Model, Options, SrdModel,
};

pub(crate) const FAMILY: Family = Family {
    name: "efa",
    variants: &[],
    link: Some(Link::Efa),
    build,
};

const QUEUE_PAIRS: u32 = 256;
const COMPLETION_QUEUES: u32 = 512;
const MAX_SENDS: u32 = 4096;
const MIN_SENDS: u16 = 16;
const MAX_RECEIVES: u32 = 32768;
const MAX_RECEIVE_SEGMENTS: u32 = 3;
const MAX_CQES: u32 = 32768;
const MAX_RDMA_BYTES: u32 = 1 << 30;

#[derive(Clone, Copy)]
struct Efa {
    generation: u16,
    reorders: bool,
    sub_cqs: u16,
    tx_batch: u16,
    has_events: bool,
}

fn build(options: &mut Options, _: Link) -> Result<Box<dyn FrontEnd>, Error> {
    let generation = options.choice("generation", &[("0", 0), ("1", 1), ("2", 2)])?;
    let reorders = options.flag("reorder")?;
    let sub_cqs = options.with("sub-cqs", "a number from 1 to 8", |text| {
        text.parse().ok().filter(|count| (1..=8).contains(count))
    })?;
    let expected = "a number of WQEs, or 0 for no limit";
    let tx_batch = options.with("tx-batch", expected, |text| text.parse().ok())?;
    Ok(Box::new(Efa {
        generation: generation.unwrap_or(2),
        reorders: reorders.unwrap_or(true),
        sub_cqs: sub_cqs.unwrap_or(1),
        tx_batch: tx_batch.unwrap_or(16),
        has_events: options.flag("events")?.unwrap_or(true),
    }))
}

impl Efa {
    fn capabilities(&self) -> u32 {
        let all_if = |condition: bool, bits: u32| if condition { bits } else { 0 };
        all_if(self.generation >= 1, device_cap::CQ_WITH_SGID)
            | all_if(
                self.generation >= 1,
                device_cap::RDMA_READ | device_cap::RNR_RETRY,
            )
            | all_if(self.generation >= 2, device_cap::RDMA_WRITE)
            | all_if(self.has_events, device_cap::CQ_NOTIFICATIONS)
    }

    fn has(&self, capability: u32) -> bool {
        self.capabilities() & capability != 0
    }
}

impl FrontEnd for Efa {
    fn model(&self) -> Model {
        const AMAZON: u16 = 0x1d0f;
        let pci_device = 0xefa0 + self.generation;
        let mut access = Access::LOCAL_WRITE;
        access.set(Access::REMOTE_READ, self.has(device_cap::RDMA_READ));
        access.set(Access::REMOTE_WRITE, self.has(device_cap::RDMA_WRITE));
        Model {
            driver_id: driver_id::EFA,
            abi_version: efa::ABI_VERSION,
            pci_vendor: AMAZON,
            pci_device,
            hardware_version: pci_device.into(),
            firmware_version: 0,
            dma_buf: true,
            qp_numbers: 0..QUEUE_PAIRS,
            null_key: None,
            quirks: Default::default(),
            srd: Some(SrdModel {
                reorders: self.reorders,
                access,
            }),
            limits: Limits {
                max_qp: QUEUE_PAIRS,
                max_qp_wr: MAX_SENDS,
                max_sge: MAX_SEND_SEGMENTS as u32,
                max_sge_rd: 1,
                max_cq: COMPLETION_QUEUES,
                max_cqe: MAX_CQES,
                max_mr: 1 << 15,
                max_pd: 256,
                max_ah: 1024,
                max_srq: 0,
                max_srq_wr: 0,
                max_srq_sge: 0,
                max_qp_rd_atom: 0,
                max_qp_init_rd_atom: 0,
                max_message_size: MAX_RDMA_BYTES,
                gid_table_length: 1,
            },
        }
    }

    fn open(&mut self, call: &mut Call<'_>) -> Result<Box<dyn Context>, Errno> {
        let mut needed = context_promise::MIN_SQ_WR;
        if self.tx_batch != 0 {
            needed |= context_promise::TX_BATCH;
        }
        if call.request::<efa::AllocUcontext>().comp_mask & needed != needed {
            return Err(Errno::EOPNOTSUPP);
        }
        call.respond(&efa::AllocUcontextResp {
            cmds_supp_udata_mask: driver_data::QUERY_DEVICE | driver_data::CREATE_AH,
            sub_cqs_per_cq: self.sub_cqs,
            inline_buf_size: MAX_INLINE as u16,
            max_llq_size: MAX_SENDS * WQE_BYTES as u32,
            max_tx_batch: self.tx_batch,
            min_sq_wr: MIN_SENDS,
            ..Default::default()
        });
        Ok(Box::new(EfaContext::new(*self)?))
    }
}

fn require(condition: bool) -> Result<(), Errno> {
    condition.then_some(()).ok_or(Errno::EINVAL)
}
