//! Address vectors and address handles.

layouts! {
    GlobalRoute = "ib_uverbs_global_route", 24 bytes {
        0 => dgid: [u8; 16],
        16 => flow_label: u32,
        20 => sgid_index: u8,
        21 => hop_limit: u8,
        22 => traffic_class: u8,
        23 => reserved: u8,
    }

    AhAttr = "ib_uverbs_ah_attr", 32 bytes {
        0 => grh: GlobalRoute,
        24 => dlid: u16,
        26 => sl: u8,
        27 => src_path_bits: u8,
        28 => static_rate: u8,
        29 => is_global: u8,
        30 => port_num: u8,
        31 => reserved: u8,
    }

    QpDest = "ib_uverbs_qp_dest", 32 bytes {
        0 => dgid: [u8; 16],
        16 => flow_label: u32,
        20 => dlid: u16,
        22 => reserved: u16,
        24 => sgid_index: u8,
        25 => hop_limit: u8,
        26 => traffic_class: u8,
        27 => sl: u8,
        28 => src_path_bits: u8,
        29 => static_rate: u8,
        30 => is_global: u8,
        31 => port_num: u8,
    }

    CreateAh = "ib_uverbs_create_ah", 56 bytes {
        0 => response: u64,
        8 => user_handle: u64,
        16 => pd_handle: u32,
        20 => reserved: u32,
        24 => attr: AhAttr,
    }

    CreateAhResp = "ib_uverbs_create_ah_resp", 4 bytes {
        0 => ah_handle: u32,
    }

    DestroyAh = "ib_uverbs_destroy_ah", 4 bytes {
        0 => ah_handle: u32,
    }
}
