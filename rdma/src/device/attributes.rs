//! What a device says about itself.

use rdma_providers::driver::SrdLimits;
use rdma_sys::abi::{QueryDeviceResp, atomic_cap};

use crate::types::util::readable;

readable! {
    /// A device's identity and limits, as its driver reports them. A queue may be refused below a
    /// limit, since its depth, segments and inline data share one ring.
    #[doc(alias = "ibv_device_attr")]
    pub struct DeviceAttributes {
        /// The number that the devices of one card share.
        #[doc(alias = "sys_image_guid")]
        system_image_guid: u64,
        /// Its maker's IEEE or PCI number.
        vendor_id: u32,
        /// Its PCI device number.
        vendor_part_id: u32,
        /// Its chip's revision.
        #[doc(alias = "hw_ver")]
        hardware_version: u32,
        /// How many ports it has. They are numbered from 1.
        #[doc(alias = "phys_port_cnt")]
        ports: u8,
        /// The kernel's `IB_DEVICE_*` bits.
        #[doc(alias = "device_cap_flags")]
        capability_flags: u32,
        /// The largest registration, in bytes.
        #[doc(alias = "max_mr_size")]
        max_region_size: u64,
        /// One bit for each page size that it can map.
        #[doc(alias = "page_size_cap")]
        page_sizes: u64,
        /// The most registrations.
        #[doc(alias = "max_mr")]
        max_regions: usize,
        /// The most protection domains.
        #[doc(alias = "max_pd")]
        max_protection_domains: usize,
        /// The most queue pairs.
        #[doc(alias = "max_qp")]
        max_queue_pairs: usize,
        /// The deepest send or receive queue.
        #[doc(alias = "max_qp_wr")]
        max_depth: usize,
        /// The most segments in a request.
        #[doc(alias = "max_sge")]
        max_segments: usize,
        /// The most segments in a READ.
        #[doc(alias = "max_sge_rd")]
        max_read_segments: usize,
        /// The most READs and atomics that a queue pair can have outstanding.
        #[doc(alias = "max_qp_init_rd_atom")]
        max_reads_issued: u32,
        /// The most READs and atomics that a queue pair can serve at once.
        #[doc(alias = "max_qp_rd_atom")]
        max_reads_served: u32,
        /// Whether it has compare-and-swap and fetch-and-add.
        #[doc(alias = "atomic_cap")]
        has_atomics: bool,
        /// Whether it has [SRD](crate::transport::Srd), as EFA does.
        has_srd: bool,
        /// The longest WRITE on SRD; 0 if it has none, as on the earlier generations of EFA.
        #[doc(alias = "max_rdma_size", alias = "EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE")]
        max_srd_write: usize,
        /// The longest READ on SRD; 0 if it has none, as on the first generation of EFA.
        #[doc(alias = "EFADV_DEVICE_ATTR_CAPS_RDMA_READ")]
        max_srd_read: usize,
        /// Whether an SRD request waits for the peer to post a receive. If not, it fails at once
        /// with [`ReceiverNotReady`](crate::Cause::ReceiverNotReady), and can be posted again.
        #[doc(alias = "EFADV_DEVICE_ATTR_CAPS_RNR_RETRY")]
        srd_waits_for_receives: bool,
        /// The most completion queues.
        #[doc(alias = "max_cq")]
        max_completion_queues: usize,
        /// The largest completion queue.
        #[doc(alias = "max_cqe")]
        max_completion_entries: usize,
        /// How many interrupts completion queues can choose from.
        #[doc(alias = "num_comp_vectors")]
        completion_vectors: u32,
        /// The most shared receive queues.
        #[doc(alias = "max_srq")]
        max_shared_queues: usize,
        /// The deepest shared receive queue.
        #[doc(alias = "max_srq_wr")]
        max_shared_depth: usize,
        /// The most segments in a shared receive.
        #[doc(alias = "max_srq_sge")]
        max_shared_segments: usize,
        /// The most address handles.
        #[doc(alias = "max_ah")]
        max_address_handles: usize,
        /// The most partitions.
        #[doc(alias = "max_pkeys")]
        max_p_keys: u16,
    }
}

impl DeviceAttributes {
    pub(super) fn new(
        queried: &QueryDeviceResp,
        completion_vectors: u32,
        srd: Option<SrdLimits>,
    ) -> Self {
        Self {
            system_image_guid: queried.sys_image_guid.get(),
            vendor_id: queried.vendor_id,
            vendor_part_id: queried.vendor_part_id,
            hardware_version: queried.hw_ver,
            ports: queried.phys_port_cnt,
            capability_flags: queried.device_cap_flags,
            max_region_size: queried.max_mr_size,
            page_sizes: queried.page_size_cap,
            max_regions: queried.max_mr as usize,
            max_protection_domains: queried.max_pd as usize,
            max_queue_pairs: queried.max_qp as usize,
            max_depth: queried.max_qp_wr as usize,
            max_segments: queried.max_sge as usize,
            max_read_segments: queried.max_sge_rd as usize,
            max_reads_issued: queried.max_qp_init_rd_atom,
            max_reads_served: queried.max_qp_rd_atom,
            has_atomics: queried.atomic_cap != atomic_cap::NONE,
            has_srd: srd.is_some(),
            max_srd_write: srd.map_or(0, |srd| srd.max_write as usize),
            max_srd_read: srd.map_or(0, |srd| srd.max_read as usize),
            srd_waits_for_receives: srd.is_some_and(|srd| srd.retries_rnr),
            max_completion_queues: queried.max_cq as usize,
            max_completion_entries: queried.max_cqe as usize,
            completion_vectors,
            max_shared_queues: queried.max_srq as usize,
            max_shared_depth: queried.max_srq_wr as usize,
            max_shared_segments: queried.max_srq_sge as usize,
            max_address_handles: queried.max_ah as usize,
            max_p_keys: queried.max_pkeys,
        }
    }
}
