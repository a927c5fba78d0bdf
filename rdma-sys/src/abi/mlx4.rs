//! Driver data of the mlx4 kernel driver.

layouts! {
    AllocUcontextRespV3 = "mlx4_ib_alloc_ucontext_resp_v3", 8 bytes {
        0 => qp_tab_size: u32,
        4 => bf_reg_size: u16,
        6 => bf_regs_per_page: u16,
    }

    AllocUcontextResp = "mlx4_ib_alloc_ucontext_resp", 16 bytes {
        0 => dev_caps: u32,
        4 => qp_tab_size: u32,
        8 => bf_reg_size: u16,
        10 => bf_regs_per_page: u16,
        12 => cqe_size: u32,
    }

    AllocPdResp = "mlx4_ib_alloc_pd_resp", 8 bytes {
        0 => pdn: u32,
        4 => reserved: u32,
    }

    CreateCq = "mlx4_ib_create_cq", 16 bytes {
        0 => buf_addr: u64,
        8 => db_addr: u64,
    }

    CreateCqResp = "mlx4_ib_create_cq_resp", 8 bytes {
        0 => cqn: u32,
        4 => reserved: u32,
    }

    CreateSrq = "mlx4_ib_create_srq", 16 bytes {
        0 => buf_addr: u64,
        8 => db_addr: u64,
    }

    CreateSrqResp = "mlx4_ib_create_srq_resp", 8 bytes {
        0 => srqn: u32,
        4 => reserved: u32,
    }

    CreateQp = "mlx4_ib_create_qp", 24 bytes {
        0 => buf_addr: u64,
        8 => db_addr: u64,
        16 => log_sq_bb_count: u8,
        17 => log_sq_stride: u8,
        18 => sq_no_prefetch: u8,
        19 => reserved: u8,
        20 => inl_recv_sz: u32,
    }

    RssCaps = "mlx4_ib_rss_caps", 16 bytes {
        0 => rx_hash_fields_mask: u64,
        8 => rx_hash_function: u8,
        9 => reserved: [u8; 7],
    }

    TsoCaps = "mlx4_ib_tso_caps", 8 bytes {
        0 => max_tso: u32,
        4 => supported_qpts: u32,
    }

    QueryDeviceResp = "mlx4_uverbs_ex_query_device_resp", 48 bytes {
        0 => comp_mask: u32,
        4 => response_length: u32,
        8 => hca_core_clock_offset: u64,
        16 => max_inl_recv_sz: u32,
        20 => reserved: u32,
        24 => rss_caps: RssCaps,
        40 => tso_caps: TsoCaps,
    }
}

constants! {
    /// The context response has a different layout in each.
    version: u32 = "MLX4_IB_UVERBS_" { NO_DEV_CAPS_ABI_VERSION = 3, ABI_VERSION = 4 }
    dev_cap: u32 = "MLX4_USER_DEV_CAP_" { LARGE_CQE = 1 }
}
