//! What the kernel driver refuses.

use rdma_providers::Driver;
use rdma_providers::driver::{RecvSize, SharedSpec};
use rdma_sys::abi::{self, mlx4, qp_type};
use rdma_sys::{Errno, Pages, page_size};
use zerocopy::IntoBytes;

use crate::rig::Rig;

/// Sends a create command that `change` has altered, and returns the receive caps reported.
fn create_qp(
    rig: &Rig,
    change: impl FnOnce(&mut abi::ExCreateQp, &mut mlx4::CreateQp),
) -> Result<(u32, u32), Errno> {
    let (buffer, record) = (Pages::new(1 << 16).unwrap(), Pages::new(4).unwrap());
    let mut command = abi::ExCreateQp {
        pd_handle: rig.domain.object.handle(),
        send_cq_handle: rig.cq.object.handle(),
        recv_cq_handle: rig.cq.object.handle(),
        max_recv_wr: 5,
        max_recv_sge: 3,
        qp_type: qp_type::RC,
        ..Default::default()
    };
    let mut request = mlx4::CreateQp {
        buf_addr: buffer.address(),
        db_addr: record.address(),
        log_sq_bb_count: 6,
        log_sq_stride: 6,
        ..Default::default()
    };
    change(&mut command, &mut request);
    // SAFETY: the queue pair is destroyed before its memory is dropped.
    let created = unsafe { (rig.driver.verbs()).create_qp(&command, request.as_bytes(), &mut []) };
    created.map(|(_, created)| (created.max_recv_wr, created.max_recv_sge))
}

#[test]
fn queue_sizes_are_rounded_or_refused_as_by_linux() {
    let rig = Rig::new(1, 0);
    assert_eq!(create_qp(&rig, |_, _| {}), Ok((8, 4)));
    let changes: [fn(&mut abi::ExCreateQp, &mut mlx4::CreateQp); 8] = [
        |command, _| command.max_recv_wr = 0,
        |command, _| command.max_recv_wr = 16352,
        |command, _| command.max_recv_sge = 0,
        |command, _| command.max_recv_sge = 33,
        |_, request| request.log_sq_stride = 5,
        |_, request| request.log_sq_stride = 11,
        |_, request| request.log_sq_bb_count = 15,
        |_, request| request.log_sq_bb_count = u8::MAX,
    ];
    for (index, change) in changes.into_iter().enumerate() {
        assert_eq!(
            create_qp(&rig, change),
            Err(Errno::EINVAL),
            "change {index}"
        );
    }
}

#[test]
fn a_receive_depth_beside_a_shared_queue_is_refused() {
    let rig = Rig::new(1, 0);
    let size = RecvSize {
        depth: 4,
        segments: 1,
    };
    let spec = SharedSpec {
        id: 2,
        domain: &rig.domain,
        size,
    };
    let shared = rig.driver.create_shared_queue(&spec).unwrap();
    for (depth, segments, outcome) in [
        (0, 0, Ok((0, 0))),
        (0, 1, Ok((0, 0))),
        (1, 0, Err(Errno::EINVAL)),
        (0, u32::MAX, Err(Errno::EINVAL)),
    ] {
        let created = create_qp(&rig, |command, _| {
            (command.is_srq, command.srq_handle) = (1, shared.object.handle());
            (command.max_recv_wr, command.max_recv_sge) = (depth, segments);
        });
        assert_eq!(created, outcome, "depth {depth}, {segments} segments");
    }
}

#[test]
fn the_kernel_adds_a_spare_entry_to_every_completion_queue() {
    let rig = Rig::new(1, 0);
    let (buffer, record) = (Pages::new(512 * 64).unwrap(), Pages::new(8).unwrap());
    let request = mlx4::CreateCq {
        buf_addr: buffer.address(),
        db_addr: record.address(),
    };
    let refused = Err(Errno::EINVAL);
    for (cqe, outcome) in [
        (0, refused),
        (255, Ok(255)),
        (256, Ok(511)),
        (1 << 22, refused),
    ] {
        let command = abi::ExCreateCq {
            cqe,
            comp_channel: -1,
            ..Default::default()
        };
        // SAFETY: the memory fits the largest ring made, which is destroyed at once.
        let created =
            unsafe { (rig.driver.verbs()).create_cq(&command, request.as_bytes(), &mut [0; 8]) };
        assert_eq!(created.map(|(_, reported)| reported), outcome);
    }
}

#[test]
fn only_the_drivers_own_pages_can_be_mapped_and_only_whole() {
    let (rig, page) = (Rig::new(1, 0), page_size());
    for (index, length, is_mapped) in [
        (0, page, true),
        (1, page, true),
        (0, 2 * page, false),
        (2, page, false),
    ] {
        let mapping = rig.driver.verbs().map(index * page as u64, length);
        assert_eq!(mapping.is_ok(), is_mapped, "page {index}, {length} bytes");
    }
}

#[test]
fn there_is_no_command_for_an_address_handle() {
    let rig = Rig::new(1, 0);
    let route = abi::AhAttr {
        dlid: 1,
        port_num: 1,
        ..Default::default()
    };
    let created = (rig.driver.verbs()).create_ah(&rig.domain.object, &route, &mut []);
    assert_eq!(created.unwrap_err(), Errno::EOPNOTSUPP);
}

#[test]
fn abi_3_has_only_small_cqes() {
    let refusal = rdma_sim::open("sim:mlx4,abi=3,cqe-size=64").err().unwrap();
    assert!(refusal.to_string().contains("the only size that ABI 3 has"));
}
