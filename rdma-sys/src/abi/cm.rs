//! The connection manager, behind `/dev/infiniband/rdma_cm`.
//!
//! It takes commands by `write` alone, so here `response` is a real address.

layouts! {
    /// Both lengths are in bytes.
    Header = "rdma_ucm_cmd_hdr", 8 bytes {
        0 => cmd: u32,
        4 => input as "in": u16,
        6 => output as "out": u16,
    }

    /// It also holds a `sockaddr_in`, whose address lies where the flow information does.
    SocketAddress = "sockaddr_in6", 28 bytes {
        0 => sin6_family: u16,
        2 => sin6_port: [u8; 2],
        4 => sin6_flowinfo: [u8; 4],
        8 => sin6_addr: [u8; 16],
        24 => sin6_scope_id: u32,
    }

    CreateId = "rdma_ucm_create_id", 24 bytes {
        0 => uid: u64,
        8 => response: u64,
        16 => ps: u16,
        18 => qp_type: u8,
        19 => reserved: [u8; 5],
    }

    CreateIdResp = "rdma_ucm_create_id_resp", 4 bytes {
        0 => id: u32,
    }

    DestroyId = "rdma_ucm_destroy_id", 16 bytes {
        0 => response: u64,
        8 => id: u32,
        12 => reserved: u32,
    }

    DestroyIdResp = "rdma_ucm_destroy_id_resp", 4 bytes {
        0 => events_reported: u32,
    }

    MigrateId = "rdma_ucm_migrate_id", 16 bytes {
        0 => response: u64,
        8 => id: u32,
        12 => fd: u32,
    }

    MigrateResp = "rdma_ucm_migrate_resp", 4 bytes {
        0 => events_reported: u32,
    }

    BindIp = "rdma_ucm_bind_ip", 40 bytes {
        0 => response: u64,
        8 => addr: SocketAddress,
        36 => id: u32,
    }

    Listen = "rdma_ucm_listen", 8 bytes {
        0 => id: u32,
        4 => backlog: u32,
    }

    ResolveIp = "rdma_ucm_resolve_ip", 64 bytes {
        0 => src_addr: SocketAddress,
        28 => dst_addr: SocketAddress,
        56 => id: u32,
        60 => timeout_ms: u32,
    }

    ResolveRoute = "rdma_ucm_resolve_route", 8 bytes {
        0 => id: u32,
        4 => timeout_ms: u32,
    }

    Query = "rdma_ucm_query", 16 bytes {
        0 => response: u64,
        8 => id: u32,
        12 => option: u32,
    }

    PathRecord = "ib_user_path_rec", 64 bytes {
        0 => dgid: [u8; 16],
        16 => sgid: [u8; 16],
        32 => dlid: [u8; 2],
        34 => slid: [u8; 2],
        36 => raw_traffic: u32,
        40 => flow_label: [u8; 4],
        44 => reversible: u32,
        48 => mtu: u32,
        52 => pkey: [u8; 2],
        54 => hop_limit: u8,
        55 => traffic_class: u8,
        56 => numb_path: u8,
        57 => sl: u8,
        58 => mtu_selector: u8,
        59 => rate_selector: u8,
        60 => rate: u8,
        61 => packet_life_time_selector: u8,
        62 => packet_life_time: u8,
        63 => preference: u8,
    }

    QueryRouteResp = "rdma_ucm_query_route_resp", 208 bytes {
        0 => node_guid: [u8; 8],
        8 => ib_route: [PathRecord; 2],
        136 => src_addr: SocketAddress,
        164 => dst_addr: SocketAddress,
        192 => num_paths: u32,
        196 => port_num: u8,
        197 => reserved: [u8; 3],
        200 => ibdev_index: u32,
        204 => reserved1: u32,
    }

    InitQpAttr = "rdma_ucm_init_qp_attr", 16 bytes {
        0 => response: u64,
        8 => id: u32,
        12 => qp_state: u32,
    }

    SetOption = "rdma_ucm_set_option", 24 bytes {
        0 => optval: u64,
        8 => id: u32,
        12 => level: u32,
        16 => optname: u32,
        20 => optlen: u32,
    }

    ConnParam = "rdma_ucm_conn_param", 272 bytes {
        0 => qp_num: u32,
        4 => qkey: u32,
        8 => private_data: [u8; 256],
        264 => private_data_len: u8,
        265 => srq: u8,
        266 => responder_resources: u8,
        267 => initiator_depth: u8,
        268 => flow_control: u8,
        269 => retry_count: u8,
        270 => rnr_retry_count: u8,
        271 => valid: u8,
    }

    Connect = "rdma_ucm_connect", 288 bytes {
        0 => conn_param: ConnParam,
        272 => id: u32,
        276 => reserved: u32,
        280 => ece: [u32; 2],
    }

    Accept = "rdma_ucm_accept", 296 bytes {
        0 => uid: u64,
        8 => conn_param: ConnParam,
        280 => id: u32,
        284 => reserved: u32,
        288 => ece: [u32; 2],
    }

    Reject = "rdma_ucm_reject", 264 bytes {
        0 => id: u32,
        4 => private_data_len: u8,
        5 => reason: u8,
        6 => reserved: [u8; 2],
        8 => private_data: [u8; 256],
    }

    Disconnect = "rdma_ucm_disconnect", 4 bytes {
        0 => id: u32,
    }

    GetEvent = "rdma_ucm_get_event", 8 bytes {
        0 => response: u64,
    }

    /// On a connection, `param` starts with a [`ConnParam`].
    EventResp = "rdma_ucm_event_resp", 336 bytes {
        0 => uid: u64,
        8 => id: u32,
        12 => event: u32,
        16 => status: i32,
        20 => param: [u8; 304],
        324 => reserved: u32,
        328 => ece: [u32; 2],
    }
}

constants! {
    command: u32 = "RDMA_USER_CM_CMD_" {
        CREATE_ID = 0, DESTROY_ID = 1, BIND_IP = 2, RESOLVE_IP = 3, RESOLVE_ROUTE = 4,
        QUERY_ROUTE = 5, CONNECT = 6, LISTEN = 7, ACCEPT = 8, REJECT = 9, DISCONNECT = 10,
        INIT_QP_ATTR = 11, GET_EVENT = 12, SET_OPTION = 14, MIGRATE_ID = 18,
    }
    port_space: u16 = "RDMA_PS_" { TCP = 0x106 }
    option: u32 = "RDMA_OPTION_" { ID = 0, ID_TOS = 0, ID_REUSEADDR = 1 }
    /// What is needed to ask for a device's name.
    netlink: u16 = "RDMA_" {
        NL_NLDEV = 5, NLDEV_CMD_GET = 1, NLDEV_ATTR_DEV_INDEX = 1, NLDEV_ATTR_DEV_NAME = 2,
        NLDEV_CMD_SYS_GET = 6, NLDEV_SYS_ATTR_COPY_ON_FORK = 93,
    }
}
