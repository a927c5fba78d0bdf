//! Protection domains and memory regions.

layouts! {
    AllocPd = "ib_uverbs_alloc_pd", 8 bytes {
        0 => response: u64,
    }

    AllocPdResp = "ib_uverbs_alloc_pd_resp", 4 bytes {
        0 => pd_handle: u32,
    }

    DeallocPd = "ib_uverbs_dealloc_pd", 4 bytes {
        0 => pd_handle: u32,
    }

    RegMr = "ib_uverbs_reg_mr", 40 bytes {
        0 => response: u64,
        8 => start: u64,
        16 => length: u64,
        24 => hca_va: u64,
        32 => pd_handle: u32,
        36 => access_flags: u32,
    }

    RegMrResp = "ib_uverbs_reg_mr_resp", 12 bytes {
        0 => mr_handle: u32,
        4 => lkey: u32,
        8 => rkey: u32,
    }

    DeregMr = "ib_uverbs_dereg_mr", 4 bytes {
        0 => mr_handle: u32,
    }
}
