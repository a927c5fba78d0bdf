//! Driver data of the efa kernel driver, as of Linux 6.12.

pub const ABI_VERSION: u32 = 1;

layouts! {
    AllocUcontext = "efa_ibv_alloc_ucontext_cmd", 8 bytes {
        0 => comp_mask: u32,
        4 => reserved_20: [u8; 4],
    }

    /// `max_llq_size` is in bytes, and `max_tx_batch` in units of 64 bytes.
    AllocUcontextResp = "efa_ibv_alloc_ucontext_resp", 24 bytes {
        0 => comp_mask: u32,
        4 => cmds_supp_udata_mask: u32,
        8 => sub_cqs_per_cq: u16,
        10 => inline_buf_size: u16,
        12 => max_llq_size: u32,
        16 => max_tx_batch: u16,
        18 => min_sq_wr: u16,
        20 => reserved_a0: [u8; 4],
    }

    QueryDeviceResp = "efa_ibv_ex_query_device_resp", 24 bytes {
        0 => comp_mask: u32,
        4 => max_sq_wr: u32,
        8 => max_rq_wr: u32,
        12 => max_sq_sge: u16,
        14 => max_rq_sge: u16,
        16 => max_rdma_size: u32,
        20 => device_caps: u32,
    }

    AllocPdResp = "efa_ibv_alloc_pd_resp", 8 bytes {
        0 => comp_mask: u32,
        4 => pdn: u16,
        6 => reserved_30: [u8; 2],
    }

    CreateCq = "efa_ibv_create_cq", 16 bytes {
        0 => comp_mask: u32,
        4 => cq_entry_size: u32,
        8 => num_sub_cqs: u16,
        10 => flags: u8,
        11 => reserved_58: [u8; 5],
    }

    CreateCqResp = "efa_ibv_create_cq_resp", 40 bytes {
        0 => comp_mask: u32,
        4 => reserved_20: [u8; 4],
        8 => q_mmap_key: u64,
        16 => q_mmap_size: u64,
        24 => cq_idx: u16,
        26 => reserved_d0: [u8; 2],
        28 => db_off: u32,
        32 => db_mmap_key: u64,
    }

    /// Linux 6.1 ends it before `flags`, and takes more only if that is zero.
    CreateQp = "efa_ibv_create_qp", 24 bytes {
        0 => comp_mask: u32,
        4 => rq_ring_size: u32,
        8 => sq_ring_size: u32,
        12 => driver_qp_type: u32,
        16 => flags: u16,
        18 => reserved_90: [u8; 6],
    }

    /// Each offset is within the first page that its key maps.
    CreateQpResp = "efa_ibv_create_qp_resp", 64 bytes {
        0 => comp_mask: u32,
        4 => rq_db_offset: u32,
        8 => sq_db_offset: u32,
        12 => llq_desc_offset: u32,
        16 => rq_mmap_key: u64,
        24 => rq_mmap_size: u64,
        32 => rq_db_mmap_key: u64,
        40 => sq_db_mmap_key: u64,
        48 => llq_desc_mmap_key: u64,
        56 => send_sub_cq_idx: u16,
        58 => recv_sub_cq_idx: u16,
        60 => reserved_1e0: [u8; 4],
    }

    CreateAhResp = "efa_ibv_create_ah_resp", 8 bytes {
        0 => comp_mask: u32,
        4 => efa_address_handle: u16,
        6 => reserved_30: [u8; 2],
    }
}

constants! {
    /// The limits that a context promises to respect.
    context_promise: u32 = "EFA_ALLOC_UCONTEXT_CMD_COMP_" { TX_BATCH = 1, MIN_SQ_WR = 2 }
    /// The commands that have driver data.
    driver_data: u32 = "EFA_USER_CMDS_SUPP_UDATA_" { QUERY_DEVICE = 1, CREATE_AH = 2 }
    cq_flag: u8 = "EFA_CREATE_CQ_WITH_" { COMPLETION_CHANNEL = 1, SGID = 2 }
    cq_resp: u32 = "EFA_CREATE_CQ_RESP_" { DB_OFF = 1 }
    driver_qp_type: u32 = "EFA_QP_DRIVER_TYPE_" { SRD = 0 }
    device_cap: u32 = "EFA_QUERY_DEVICE_CAPS_" {
        RDMA_READ = 1, RNR_RETRY = 1 << 1, CQ_NOTIFICATIONS = 1 << 2, CQ_WITH_SGID = 1 << 3,
        RDMA_WRITE = 1 << 5,
    }
}
