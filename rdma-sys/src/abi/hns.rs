//! Driver data of the hns kernel driver, as of Linux 6.12.
//!
//! Linux 6.1 lacks the tails of several structs: it ignores them in a request, and leaves them
//! untouched in a response.

pub const ABI_VERSION: u32 = 1;

layouts! {
    AllocUcontext = "hns_roce_ib_alloc_ucontext", 8 bytes {
        0 => config: u32,
        4 => reserved: u32,
    }

    AllocUcontextResp = "hns_roce_ib_alloc_ucontext_resp", 32 bytes {
        0 => qp_tab_size: u32,
        4 => cqe_size: u32,
        8 => srq_tab_size: u32,
        12 => reserved: u32,
        16 => config: u32,
        20 => max_inline_data: u32,
        24 => congest_type: u8,
        25 => reserved0: [u8; 7],
    }

    AllocPdResp = "hns_roce_ib_alloc_pd_resp", 4 bytes {
        0 => pdn: u32,
    }

    CreateCq = "hns_roce_ib_create_cq", 24 bytes {
        0 => buf_addr: u64,
        8 => db_addr: u64,
        16 => cqe_size: u32,
        20 => reserved: u32,
    }

    CreateCqResp = "hns_roce_ib_create_cq_resp", 16 bytes {
        0 => cqn: u64,
        8 => cap_flags: u64,
    }

    CreateSrq = "hns_roce_ib_create_srq", 32 bytes {
        0 => buf_addr: u64,
        8 => db_addr: u64,
        16 => que_addr: u64,
        24 => req_cap_flags: u32,
        28 => reserved: u32,
    }

    CreateSrqResp = "hns_roce_ib_create_srq_resp", 8 bytes {
        0 => srqn: u32,
        4 => cap_flags: u32,
    }

    CreateQp = "hns_roce_ib_create_qp", 56 bytes {
        0 => buf_addr: u64,
        8 => db_addr: u64,
        16 => log_sq_bb_count: u8,
        17 => log_sq_stride: u8,
        18 => sq_no_prefetch: u8,
        19 => reserved: [u8; 5],
        24 => sdb_addr: u64,
        32 => comp_mask: u64,
        40 => create_flags: u64,
        48 => cong_type_flags: u64,
    }

    CreateQpResp = "hns_roce_ib_create_qp_resp", 16 bytes {
        0 => cap_flags: u64,
        8 => dwqe_mmap_key: u64,
    }

    ModifyQpResp = "hns_roce_ib_modify_qp_resp", 8 bytes {
        0 => tc_mode: u8,
        1 => priority: u8,
        2 => reserved: [u8; 6],
    }

    CreateAhResp = "hns_roce_ib_create_ah_resp", 8 bytes {
        0 => dmac: [u8; 6],
        6 => priority: u8,
        7 => tc_mode: u8,
    }
}

constants! {
    /// What a context asks for.
    config: u32 = "HNS_ROCE_" { EXSGE_FLAGS = 1, RQ_INLINE_FLAGS = 2, CQE_INLINE_FLAGS = 4 }
    /// What a context is granted.
    config_resp: u32 = "HNS_ROCE_RSP_" {
        EXSGE_FLAGS = 1, RQ_INLINE_FLAGS = 2, CQE_INLINE_FLAGS = 4,
    }
    cq_flag: u64 = "HNS_ROCE_CQ_FLAG_" { RECORD_DB = 1 }
    srq_cap: u32 = "HNS_ROCE_SRQ_CAP_" { RECORD_DB = 1 }
    srq_cap_resp: u32 = "HNS_ROCE_RSP_SRQ_CAP_" { RECORD_DB = 1 }
    qp_cap: u64 = "HNS_ROCE_QP_CAP_" {
        RQ_RECORD_DB = 1, SQ_RECORD_DB = 1 << 1, OWNER_DB = 1 << 2, DIRECT_WQE = 1 << 5,
    }
}

/// The `tc_mode` of a port that picks a packet's priority by its DSCP, not by its service level.
pub const TC_MODE_DSCP: u8 = 1;
