//! Driver data and ring layouts of the rxe kernel driver.

use crate::endian::Be32;

pub const ABI_VERSION: u32 = 2;

layouts! {
    /// Where to map a ring.
    MmInfo = "mminfo", 16 bytes {
        0 => offset: u64,
        8 => size: u32,
        12 => pad: u32,
    }

    CreateAhResp = "rxe_create_ah_resp", 8 bytes {
        0 => ah_num: u32,
        4 => reserved: u32,
    }

    CreateCqResp = "rxe_create_cq_resp", 16 bytes {
        0 => mi: MmInfo,
    }

    CreateQpResp = "rxe_create_qp_resp", 32 bytes {
        0 => rq_mi: MmInfo,
        16 => sq_mi: MmInfo,
    }

    CreateSrqResp = "rxe_create_srq_resp", 24 bytes {
        0 => mi: MmInfo,
        16 => srq_num: u32,
        20 => reserved: u32,
    }

    ModifySrqCmd = "rxe_modify_srq_cmd", 8 bytes {
        0 => mmap_info_addr: u64,
    }

    /// A ring's header. The slots follow it.
    QueueBuf = "rxe_queue_buf", 384 bytes {
        0 => log2_elem_size: u32,
        4 => index_mask: u32,
        8 => pad_1: [u32; 30],
        128 => producer_index: u32,
        132 => pad_2: [u32; 31],
        256 => consumer_index: u32,
        260 => pad_3: [u32; 31],
    }

    Sge = "rxe_sge", 16 bytes {
        0 => addr: u64,
        8 => length: u32,
        12 => lkey: u32,
    }

    /// Segments or inline data follow it.
    DmaInfo = "rxe_dma_info", 24 bytes {
        0 => length: u32,
        4 => resid: u32,
        8 => cur_sge: u32,
        12 => num_sge: u32,
        16 => sge_offset: u32,
        20 => reserved: u32,
    }

    /// `wr` starts with a [`Rdma`], an [`Atomic`] or a [`Ud`], as the opcode requires.
    SendWr = "rxe_send_wr", 144 bytes {
        0 => wr_id: u64,
        8 => reserved: u32,
        12 => opcode: u32,
        16 => send_flags: u32,
        20 => imm_data as "ex.imm_data": Be32,
        24 => wr: [u64; 15],
    }

    Rdma = "rxe_send_wr.wr.rdma", 16 bytes {
        0 => remote_addr: u64,
        8 => rkey: u32,
        12 => reserved: u32,
    }

    Atomic = "rxe_send_wr.wr.atomic", 32 bytes {
        0 => remote_addr: u64,
        8 => compare_add: u64,
        16 => swap: u64,
        24 => rkey: u32,
        28 => reserved: u32,
    }

    Ud = "rxe_send_wr.wr.ud", 120 bytes {
        0 => remote_qpn: u32,
        4 => remote_qkey: u32,
        8 => pkey_index: u16,
        10 => reserved: u16,
        12 => ah_num: u32,
        16 => pad: [u32; 4],
        32 => av: [u32; 22],
    }

    SendWqe = "rxe_send_wqe", 208 bytes {
        0 => wr: SendWr,
        144 => status: u32,
        148 => state: u32,
        152 => iova: u64,
        160 => mask: u32,
        164 => first_psn: u32,
        168 => last_psn: u32,
        172 => ack_length: u32,
        176 => ssn: u32,
        180 => has_rd_atomic: u32,
        184 => dma: DmaInfo,
    }

    RecvWqe = "rxe_recv_wqe", 40 bytes {
        0 => wr_id: u64,
        8 => reserved: u32,
        12 => padding: u32,
        16 => dma: DmaInfo,
    }
}
