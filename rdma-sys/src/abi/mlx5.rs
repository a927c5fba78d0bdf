//! Driver data of the mlx5 kernel driver.

pub const ABI_VERSION: u32 = 1;

layouts! {
    AllocUcontextReqV2 = "mlx5_ib_alloc_ucontext_req_v2", 32 bytes {
        0 => total_num_bfregs: u32,
        4 => num_low_latency_bfregs: u32,
        8 => flags: u32,
        12 => comp_mask: u32,
        16 => max_cqe_version: u8,
        17 => reserved0: u8,
        18 => reserved1: u16,
        20 => reserved2: u32,
        24 => lib_caps: u64,
    }

    AllocUcontextResp = "mlx5_ib_alloc_ucontext_resp", 72 bytes {
        0 => qp_tab_size: u32,
        4 => bf_reg_size: u32,
        8 => tot_bfregs: u32,
        12 => cache_line_size: u32,
        16 => max_sq_desc_sz: u16,
        18 => max_rq_desc_sz: u16,
        20 => max_send_wqebb: u32,
        24 => max_recv_wr: u32,
        28 => max_srq_recv_wr: u32,
        32 => num_ports: u16,
        34 => flow_action_flags: u16,
        36 => comp_mask: u32,
        40 => response_length: u32,
        44 => cqe_version: u8,
        45 => cmds_supp_uhw: u8,
        46 => eth_min_inline: u8,
        47 => clock_info_versions: u8,
        48 => hca_core_clock_offset: u64,
        56 => log_uar_size: u32,
        60 => num_uars_per_page: u32,
        64 => num_dyn_bfregs: u32,
        68 => dump_fill_mkey: u32,
    }

    AllocPdResp = "mlx5_ib_alloc_pd_resp", 4 bytes {
        0 => pdn: u32,
    }

    CreateCq = "mlx5_ib_create_cq", 32 bytes {
        0 => buf_addr: u64,
        8 => db_addr: u64,
        16 => cqe_size: u32,
        20 => cqe_comp_en: u8,
        21 => cqe_comp_res_format: u8,
        22 => flags: u16,
        24 => uar_page_index: u16,
        26 => reserved0: u16,
        28 => reserved1: u32,
    }

    CreateCqResp = "mlx5_ib_create_cq_resp", 8 bytes {
        0 => cqn: u32,
        4 => reserved: u32,
    }

    CreateSrq = "mlx5_ib_create_srq", 32 bytes {
        0 => buf_addr: u64,
        8 => db_addr: u64,
        16 => flags: u32,
        20 => reserved0: u32,
        24 => uidx: u32,
        28 => reserved1: u32,
    }

    CreateSrqResp = "mlx5_ib_create_srq_resp", 8 bytes {
        0 => srqn: u32,
        4 => reserved: u32,
    }

    CreateQp = "mlx5_ib_create_qp", 56 bytes {
        0 => buf_addr: u64,
        8 => db_addr: u64,
        16 => sq_wqe_count: u32,
        20 => rq_wqe_count: u32,
        24 => rq_wqe_shift: u32,
        28 => flags: u32,
        32 => uidx: u32,
        36 => bfreg_index: u32,
        40 => sq_buf_addr: u64,
        48 => ece_options: u32,
        52 => dci_streams: [u8; 2],
        54 => reserved: u16,
    }

    CreateQpResp = "mlx5_ib_create_qp_resp", 40 bytes {
        0 => bfreg_index: u32,
        4 => ece_options: u32,
        8 => comp_mask: u32,
        12 => tirn: u32,
        16 => tisn: u32,
        20 => rqn: u32,
        24 => sqn: u32,
        28 => reserved1: u32,
        32 => tir_icm_addr: u64,
    }

    BurstInfo = "mlx5_ib_burst_info", 8 bytes {
        0 => max_burst_sz: u32,
        4 => typical_pkt_sz: u16,
        6 => reserved: u16,
    }

    ModifyQp = "mlx5_ib_modify_qp", 16 bytes {
        0 => comp_mask: u32,
        4 => burst_info: BurstInfo,
        12 => ece_options: u32,
    }

    ModifyQpResp = "mlx5_ib_modify_qp_resp", 16 bytes {
        0 => response_length: u32,
        4 => dctn: u32,
        8 => ece_options: u32,
        12 => reserved: u32,
    }

    CreateAhResp = "mlx5_ib_create_ah_resp", 16 bytes {
        0 => response_length: u32,
        4 => dmac: [u8; 6],
        10 => reserved: [u8; 6],
    }
}

constants! {
    lib_cap: u64 = "MLX5_LIB_CAP_" { UAR_4K as "4K_UAR" = 1, DYN_UAR = 2 }
    context_resp_mask: u32 = "MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_" {
        CORE_CLOCK_OFFSET = 1, DUMP_FILL_MKEY = 2, ECE = 4,
    }
    cmds_supp_uhw: u8 = "MLX5_USER_CMDS_SUPP_UHW_" { QUERY_DEVICE = 1, CREATE_AH = 2 }
    cq_flag: u16 = "MLX5_IB_CREATE_CQ_FLAGS_" { CQE_128B_PAD = 1, UAR_PAGE_INDEX = 2 }
    qp_flag: u32 = "MLX5_QP_FLAG_" {
        SIGNATURE = 1, SCATTER_CQE = 1 << 1, BFREG_INDEX = 1 << 3, ALLOW_SCATTER_CQE = 1 << 8,
        UAR_PAGE_INDEX = 1 << 10,
    }
    srq_flag: u32 = "MLX5_SRQ_FLAG_" { SIGNATURE = 1 }
    /// Bits 15 to 8 of an mmap offset that is counted in pages.
    mmap_command: u64 = "MLX5_IB_MMAP_" {
        REGULAR_PAGE = 0, WC_PAGE = 2, NC_PAGE = 3, CORE_CLOCK = 5, ALLOC_WC = 6, CLOCK_INFO = 7,
    }
    object: u16 = "MLX5_IB_OBJECT_" { UAR = 0x1008 }
    uar_method: u16 = "MLX5_IB_METHOD_UAR_OBJ_" { ALLOC = 0x1000, DESTROY = 0x1001 }
    uar_attribute: u16 = "MLX5_IB_ATTR_UAR_OBJ_" {
        ALLOC_HANDLE = 0x1000, ALLOC_TYPE = 0x1001, ALLOC_MMAP_OFFSET = 0x1002,
        ALLOC_MMAP_LENGTH = 0x1003, ALLOC_PAGE_ID = 0x1004, DESTROY_HANDLE = 0x1000,
    }
    uar_type: u64 = "MLX5_IB_UAPI_UAR_ALLOC_TYPE_" { BF = 0, NC = 1 }
}
