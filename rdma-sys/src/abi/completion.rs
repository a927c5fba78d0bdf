//! Completion queues and their channels.

use crate::endian::Be32;

layouts! {
    CreateCompChannel = "ib_uverbs_create_comp_channel", 8 bytes {
        0 => response: u64,
    }

    CreateCompChannelResp = "ib_uverbs_create_comp_channel_resp", 4 bytes {
        0 => fd: u32,
    }

    CreateCq = "ib_uverbs_create_cq", 32 bytes {
        0 => response: u64,
        8 => user_handle: u64,
        16 => cqe: u32,
        20 => comp_vector: u32,
        24 => comp_channel: i32,
        28 => reserved: u32,
    }

    CreateCqResp = "ib_uverbs_create_cq_resp", 8 bytes {
        0 => cq_handle: u32,
        4 => cqe: u32,
    }

    ExCreateCq = "ib_uverbs_ex_create_cq", 32 bytes {
        0 => user_handle: u64,
        8 => cqe: u32,
        12 => comp_vector: u32,
        16 => comp_channel: i32,
        20 => comp_mask: u32,
        24 => flags: u32,
        28 => reserved: u32,
    }

    ExCreateCqResp = "ib_uverbs_ex_create_cq_resp", 16 bytes {
        0 => base: CreateCqResp,
        8 => comp_mask: u32,
        12 => response_length: u32,
    }

    ReqNotifyCq = "ib_uverbs_req_notify_cq", 8 bytes {
        0 => cq_handle: u32,
        4 => solicited_only: u32,
    }

    DestroyCq = "ib_uverbs_destroy_cq", 16 bytes {
        0 => response: u64,
        8 => cq_handle: u32,
        12 => reserved: u32,
    }

    DestroyCqResp = "ib_uverbs_destroy_cq_resp", 8 bytes {
        0 => comp_events_reported: u32,
        4 => async_events_reported: u32,
    }

    Wc = "ib_uverbs_wc", 48 bytes {
        0 => wr_id: u64,
        8 => status: u32,
        12 => opcode: u32,
        16 => vendor_err: u32,
        20 => byte_len: u32,
        24 => imm_data as "ex.imm_data": Be32,
        28 => qp_num: u32,
        32 => src_qp: u32,
        36 => wc_flags: u32,
        40 => pkey_index: u16,
        42 => slid: u16,
        44 => sl: u8,
        45 => dlid_path_bits: u8,
        46 => port_num: u8,
        47 => reserved: u8,
    }
}
