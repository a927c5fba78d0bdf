//! Between libibverbs' structs and the kernel's, which [`Driver`](crate::Driver) speaks.

use rdma_sys::abi::{self, ibverbs as ibv};

/// Builds `$target` from the fields of `$source` that have the same names, and the ones given.
macro_rules! same_fields {
    ($source:expr => $module:ident::$target:ident { $($same:ident)* $(, $field:ident: $value:expr)* $(,)? }) => {
        $module::$target { $($same: $source.$same,)* $($field: $value,)* ..Default::default() }
    };
}

pub(super) fn device(queried: &ibv::DeviceAttr) -> abi::QueryDeviceResp {
    same_fields!(queried => abi::QueryDeviceResp {
        node_guid sys_image_guid max_mr_size page_size_cap vendor_id vendor_part_id hw_ver max_qp
        max_qp_wr device_cap_flags max_sge max_sge_rd max_cq max_cqe max_mr max_pd max_qp_rd_atom
        max_qp_init_rd_atom atomic_cap max_ah max_srq max_srq_wr max_srq_sge max_pkeys
        local_ca_ack_delay phys_port_cnt
    })
}

pub(super) fn port(queried: &ibv::PortAttr) -> abi::QueryPortRespEx {
    let legacy_resp = same_fields!(queried => abi::QueryPortResp {
        port_cap_flags max_msg_sz bad_pkey_cntr qkey_viol_cntr gid_tbl_len pkey_tbl_len lid sm_lid
        lmc max_vl_num sm_sl subnet_timeout init_type_reply active_width active_speed phys_state
        link_layer flags,
        state: queried.state as u8,
        max_mtu: queried.max_mtu as u8,
        active_mtu: queried.active_mtu as u8,
    });
    abi::QueryPortRespEx {
        legacy_resp,
        ..Default::default()
    }
}

pub(super) fn gid(entry: &ibv::GidEntry) -> abi::GidEntry {
    abi::GidEntry {
        gid: entry.gid,
        gid_index: entry.gid_index,
        port_num: entry.port_num,
        gid_type: entry.gid_type,
        netdev_ifindex: entry.ndev_ifindex,
    }
}

pub(super) fn address(route: &abi::AhAttr) -> ibv::AhAttr {
    same_fields!(route => ibv::AhAttr {
        dlid sl src_path_bits static_rate is_global port_num,
        dgid: route.grh.dgid,
        flow_label: route.grh.flow_label,
        sgid_index: route.grh.sgid_index,
        hop_limit: route.grh.hop_limit,
        traffic_class: route.grh.traffic_class,
    })
}

pub(super) fn modify(command: &abi::ModifyQp) -> ibv::QpAttr {
    same_fields!(command => ibv::QpAttr {
        qkey rq_psn sq_psn dest_qp_num qp_access_flags pkey_index max_rd_atomic max_dest_rd_atomic
        min_rnr_timer port_num timeout retry_cnt rnr_retry,
        qp_state: command.qp_state.into(),
        cur_qp_state: command.cur_qp_state.into(),
        path_mtu: command.path_mtu.into(),
        ah_attr: same_fields!(command.dest => ibv::AhAttr {
            dgid flow_label sgid_index hop_limit traffic_class dlid sl src_path_bits static_rate
            is_global port_num
        }),
    })
}

pub(super) fn queue_pair(queried: &ibv::QpAttr) -> abi::QueryQpResp {
    same_fields!(queried => abi::QueryQpResp {
        qkey rq_psn sq_psn dest_qp_num qp_access_flags pkey_index max_rd_atomic max_dest_rd_atomic
        min_rnr_timer port_num timeout retry_cnt rnr_retry,
        qp_state: queried.qp_state as u8,
        path_mtu: queried.path_mtu as u8,
        dest: same_fields!(queried.ah_attr => abi::QpDest {
            dgid flow_label sgid_index hop_limit traffic_class dlid sl src_path_bits static_rate
            is_global port_num
        }),
    })
}
