//! Shared receive queues.

layouts! {
    CreateSrq = "ib_uverbs_create_srq", 32 bytes {
        0 => response: u64,
        8 => user_handle: u64,
        16 => pd_handle: u32,
        20 => max_wr: u32,
        24 => max_sge: u32,
        28 => srq_limit: u32,
    }

    CreateSrqResp = "ib_uverbs_create_srq_resp", 16 bytes {
        0 => srq_handle: u32,
        4 => max_wr: u32,
        8 => max_sge: u32,
        12 => srqn: u32,
    }

    ModifySrq = "ib_uverbs_modify_srq", 16 bytes {
        0 => srq_handle: u32,
        4 => attr_mask: u32,
        8 => max_wr: u32,
        12 => srq_limit: u32,
    }

    QuerySrq = "ib_uverbs_query_srq", 16 bytes {
        0 => response: u64,
        8 => srq_handle: u32,
        12 => reserved: u32,
    }

    QuerySrqResp = "ib_uverbs_query_srq_resp", 16 bytes {
        0 => max_wr: u32,
        4 => max_sge: u32,
        8 => srq_limit: u32,
        12 => reserved: u32,
    }

    DestroySrq = "ib_uverbs_destroy_srq", 16 bytes {
        0 => response: u64,
        8 => srq_handle: u32,
        12 => reserved: u32,
    }

    DestroySrqResp = "ib_uverbs_destroy_srq_resp", 4 bytes {
        0 => events_reported: u32,
    }
}
