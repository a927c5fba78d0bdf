//! The values that core commands, completions and events carry.
//!
//! The kernel exports no header for those named `IBV_*`, which are libibverbs' names for them.

bitflags::bitflags! {
    /// What a memory region or a queue pair allows.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Access: u32 {
        const LOCAL_WRITE = 1;
        const REMOTE_WRITE = 1 << 1;
        const REMOTE_READ = 1 << 2;
        const REMOTE_ATOMIC = 1 << 3;
        const MW_BIND = 1 << 4;
        const ZERO_BASED = 1 << 5;
        const ON_DEMAND = 1 << 6;
        const HUGETLB = 1 << 7;
        /// A hint, which a device without it ignores.
        const RELAXED_ORDERING = 1 << 20;
    }

    /// Which fields of a modify or query command count.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct QpAttrMask: u32 {
        const STATE = 1;
        const CUR_STATE = 1 << 1;
        const EN_SQD_ASYNC_NOTIFY = 1 << 2;
        const ACCESS_FLAGS = 1 << 3;
        const PKEY_INDEX = 1 << 4;
        const PORT = 1 << 5;
        const QKEY = 1 << 6;
        const AV = 1 << 7;
        const PATH_MTU = 1 << 8;
        const TIMEOUT = 1 << 9;
        const RETRY_CNT = 1 << 10;
        const RNR_RETRY = 1 << 11;
        const RQ_PSN = 1 << 12;
        const MAX_QP_RD_ATOMIC = 1 << 13;
        const ALT_PATH = 1 << 14;
        const MIN_RNR_TIMER = 1 << 15;
        const SQ_PSN = 1 << 16;
        const MAX_DEST_RD_ATOMIC = 1 << 17;
        const PATH_MIG_STATE = 1 << 18;
        const CAP = 1 << 19;
        const DEST_QPN = 1 << 20;
    }
}

constants! {
    qp_type: u8 = "IB_UVERBS_QPT_" { RC = 2, UC = 3, UD = 4, DRIVER = 0xff }
    qp_state: u8 = "IBV_QPS_" { RESET = 0, INIT = 1, RTR = 2, RTS = 3, SQD = 4, SQE = 5, ERR = 6 }
    srq_attr_mask: u32 = "IBV_SRQ_" { MAX_WR = 1, LIMIT = 2 }
    cq_flag: u32 = "IB_UVERBS_CQ_FLAGS_" { TIMESTAMP_COMPLETION = 1, IGNORE_OVERRUN = 2 }
    mtu: u8 = "IBV_" { MTU_256 = 1, MTU_512 = 2, MTU_1024 = 3, MTU_2048 = 4, MTU_4096 = 5 }
    port_state: u8 = "IBV_PORT_" {
        NOP = 0, DOWN = 1, INIT = 2, ARMED = 3, ACTIVE = 4, ACTIVE_DEFER = 5,
    }
    port_flag: u8 = "IB_UVERBS_QPF_" { GRH_REQUIRED = 1 }
    port_cap: u32 = "IB_UVERBS_PCF_" { CM_SUP = 1 << 16, IP_BASED_GIDS = 1 << 26 }
    link_layer: u8 = "IBV_LINK_LAYER_" { UNSPECIFIED = 0, INFINIBAND = 1, ETHERNET = 2 }
    gid_type: u32 = "IB_UVERBS_GID_TYPE_" { IB = 0, ROCE_V1 = 1, ROCE_V2 = 2 }
    atomic_cap: u32 = "IBV_ATOMIC_" { NONE = 0, HCA = 1, GLOB = 2 }
    wr_opcode: u32 = "IB_UVERBS_WR_" {
        RDMA_WRITE = 0, RDMA_WRITE_WITH_IMM = 1, SEND = 2, SEND_WITH_IMM = 3, RDMA_READ = 4,
        ATOMIC_CMP_AND_SWP = 5, ATOMIC_FETCH_AND_ADD = 6,
    }
    send_flag: u32 = "IBV_SEND_" { FENCE = 1, SIGNALED = 2, SOLICITED = 4, INLINE = 8 }
    wc_opcode: u32 = "IBV_WC_" {
        SEND = 0, RDMA_WRITE = 1, RDMA_READ = 2, COMP_SWAP = 3, FETCH_ADD = 4, RECV = 128,
        RECV_RDMA_WITH_IMM = 129,
    }
    wc_flag: u32 = "IBV_WC_" { GRH = 1, WITH_IMM = 2 }
    wc_status: u8 = "IBV_WC_" {
        SUCCESS = 0, LOC_LEN_ERR = 1, LOC_QP_OP_ERR = 2, LOC_EEC_OP_ERR = 3, LOC_PROT_ERR = 4,
        WR_FLUSH_ERR = 5, MW_BIND_ERR = 6, BAD_RESP_ERR = 7, LOC_ACCESS_ERR = 8,
        REM_INV_REQ_ERR = 9, REM_ACCESS_ERR = 10, REM_OP_ERR = 11, RETRY_EXC_ERR = 12,
        RNR_RETRY_EXC_ERR = 13, LOC_RDD_VIOL_ERR = 14, REM_INV_RD_REQ_ERR = 15, REM_ABORT_ERR = 16,
        INV_EECN_ERR = 17, INV_EEC_STATE_ERR = 18, FATAL_ERR = 19, RESP_TIMEOUT_ERR = 20,
        GENERAL_ERR = 21,
    }
    event: u32 = "IBV_EVENT_" {
        CQ_ERR = 0, QP_FATAL = 1, QP_REQ_ERR = 2, QP_ACCESS_ERR = 3, COMM_EST = 4, SQ_DRAINED = 5,
        PATH_MIG = 6, PATH_MIG_ERR = 7, DEVICE_FATAL = 8, PORT_ACTIVE = 9, PORT_ERR = 10,
        LID_CHANGE = 11, PKEY_CHANGE = 12, SM_CHANGE = 13, SRQ_ERR = 14, SRQ_LIMIT_REACHED = 15,
        QP_LAST_WQE_REACHED = 16, CLIENT_REREGISTER = 17, GID_CHANGE = 18, WQ_FATAL = 19,
    }
}

/// In `device_cap_flags_ex`: the device is in a confidential VM, and cannot reach its memory. It is
/// newer than the headers that the other values are checked against.
pub const DEVICE_CC_DMA_BOUNCE: u64 = 1 << 41;
