//! The front end refuses what Linux's mlx5 driver refuses, with the same error.
#![allow(unsafe_code)]

use std::sync::Arc;

use rdma_sys::abi::mlx5::{
    cq_flag, lib_cap, mmap_command, qp_flag, uar_attribute, uar_method, uar_type,
};
use rdma_sys::abi::{self, qp_type};
use rdma_sys::endian::Be32;
use rdma_sys::{Object, ObjectKind, Pages, Request, Verbs, page_size};
use zerocopy::IntoBytes;

use super::arming::Arming;
use super::*;
use crate::memory::{Account, Bus};

struct Rig {
    verbs: Arc<Verbs>,
    /// A doorbell record, and a page later the rings. It outlives every object of a test.
    memory: Pages,
}

impl Rig {
    fn open(name: &str, lib_caps: u64) -> Self {
        let (kernel, info) = crate::Fabric::new(0).add(name).unwrap().open();
        let request = mlx5::AllocUcontextReqV2 {
            total_num_bfregs: 16,
            num_low_latency_bfregs: 4,
            max_cqe_version: 1,
            lib_caps,
            ..Default::default()
        };
        Self {
            verbs: Verbs::open(kernel, info, request.as_bytes(), &mut [0; 72]).unwrap(),
            memory: Pages::new(2 * page_size()).unwrap(),
        }
    }

    fn map(&self, command: u64, index: u64) -> Result<(), Errno> {
        let offset = (command << 8 | index) * page_size() as u64;
        self.verbs.map(offset, page_size()).map(drop)
    }

    fn uar(&self, kind: u64) -> Result<Object, Errno> {
        let (mut offset, mut length, mut id) = ([0; 8], [0; 4], [0; 4]);
        let request = Request::new(mlx5::object::UAR, uar_method::ALLOC)
            .constant(uar_attribute::ALLOC_TYPE, kind)
            .output(uar_attribute::ALLOC_MMAP_OFFSET, &mut offset)
            .output(uar_attribute::ALLOC_MMAP_LENGTH, &mut length)
            .output(uar_attribute::ALLOC_PAGE_ID, &mut id);
        let kind = ObjectKind::Driver {
            object: mlx5::object::UAR,
            destroy_method: uar_method::DESTROY,
            handle_attribute: uar_attribute::DESTROY_HANDLE,
        };
        // SAFETY: the method creates a UAR, and names no memory.
        unsafe {
            self.verbs
                .create(request, uar_attribute::ALLOC_HANDLE, kind)
        }
    }

    fn cq(&self, cqe: u32, change: fn(&mut mlx5::CreateCq)) -> Result<(Object, u32), Errno> {
        let mut request = mlx5::CreateCq {
            buf_addr: self.memory.address() + page_size() as u64,
            db_addr: self.memory.address(),
            cqe_size: 64,
            ..Default::default()
        };
        change(&mut request);
        let command = abi::ExCreateCq {
            cqe,
            comp_channel: -1,
            ..Default::default()
        };
        // SAFETY: the memory outlives the queue.
        unsafe {
            self.verbs
                .create_cq(&command, request.as_bytes(), &mut [0; 8])
        }
    }

    /// Creates queue pairs that all exist at once, and returns their doorbell registers.
    fn qps(&self, count: usize, change: fn(&mut mlx5::CreateQp)) -> Result<Vec<u32>, Errno> {
        let (pd, (cq, _)) = (self.verbs.alloc_pd(&mut [0; 4])?, self.cq(1, |_| ())?);
        let command = abi::ExCreateQp {
            pd_handle: pd.handle(),
            send_cq_handle: cq.handle(),
            recv_cq_handle: cq.handle(),
            max_send_wr: 4,
            max_recv_wr: 4,
            qp_type: qp_type::RC,
            ..Default::default()
        };
        let mut request = mlx5::CreateQp {
            buf_addr: self.memory.address() + page_size() as u64 + 1024,
            db_addr: self.memory.address() + 64,
            sq_wqe_count: 4,
            rq_wqe_count: 4,
            rq_wqe_shift: 4,
            ..Default::default()
        };
        change(&mut request);
        let (mut pairs, mut registers) = (Vec::new(), Vec::new());
        for _ in 0..count {
            let mut response = mlx5::CreateQpResp::default();
            // SAFETY: the memory outlives the queue pair.
            pairs.push(unsafe {
                self.verbs
                    .create_qp(&command, request.as_bytes(), response.as_mut_bytes())
            }?);
            registers.push(response.bfreg_index);
        }
        Ok(registers)
    }
}

#[test]
fn a_dynamic_context_has_no_static_pages_and_must_name_a_uar() {
    let rig = Rig::open("sim:mlx5", lib_cap::DYN_UAR);
    assert_eq!(rig.map(mmap_command::REGULAR_PAGE, 0), Err(Errno::EINVAL));
    assert_eq!(rig.cq(1, |_| ()).unwrap_err(), Errno::EINVAL);
    let unknown_page = rig.cq(1, |cq| cq.flags = cq_flag::UAR_PAGE_INDEX);
    assert_eq!(unknown_page.unwrap_err(), Errno::EINVAL);
}

#[test]
fn without_write_combining_only_uncached_and_best_effort_pages_exist() {
    let rig = Rig::open("sim:mlx5,write-combining=off", 0);
    assert_eq!(rig.uar(uar_type::BF).unwrap_err(), Errno::EOPNOTSUPP);
    assert_eq!(rig.uar(uar_type::NC).map(drop), Ok(()));
    assert_eq!(rig.map(mmap_command::WC_PAGE, 0), Err(Errno::EPERM));
    assert_eq!(rig.map(mmap_command::ALLOC_WC, 0), Err(Errno::EPERM));
    assert_eq!(rig.map(mmap_command::REGULAR_PAGE, 0), Ok(()));
}

#[test]
fn static_pages_are_bounded_and_an_extra_one_maps_once() {
    let rig = Rig::open("sim:mlx5,uar=static", lib_cap::DYN_UAR);
    assert_eq!(rig.uar(uar_type::NC).unwrap_err(), Errno::EPROTONOSUPPORT);
    assert_eq!(rig.map(mmap_command::NC_PAGE, 7), Ok(()));
    assert_eq!(rig.map(mmap_command::NC_PAGE, 8), Err(Errno::EINVAL));
    assert_eq!(rig.map(mmap_command::ALLOC_WC, 0), Ok(()));
    assert_eq!(rig.map(mmap_command::ALLOC_WC, 0), Err(Errno::EINVAL));
}

#[test]
fn static_registers_go_out_exclusive_ones_first() {
    let registers = Rig::open("sim:mlx5", 0).qps(7, |_| ());
    assert_eq!(registers, Ok(vec![24, 25, 28, 29, 1, 4, 5]));
}

#[test]
fn a_completion_queue_gets_a_spare_entry_and_is_checked() {
    let rig = Rig::open("sim:mlx5", 0);
    assert_eq!(
        [15, 16].map(|asked| rig.cq(asked, |_| ()).unwrap().1),
        [15, 31]
    );
    assert_eq!(rig.cq(1 << 22, |_| ()).unwrap_err(), Errno::EINVAL);
    let changes: [fn(&mut mlx5::CreateCq); 4] = [
        |cq| cq.cqe_size = 32,
        |cq| cq.flags = 8,
        |cq| cq.reserved1 = 1,
        |cq| cq.buf_addr += 32,
    ];
    assert_eq!(
        changes.map(|change| rig.cq(1, change).err()),
        [Some(Errno::EINVAL); 4]
    );
}

#[test]
fn a_queue_pair_is_checked() {
    let rig = Rig::open("sim:mlx5", 0);
    let changes: [fn(&mut mlx5::CreateQp); 8] = [
        |qp| qp.sq_wqe_count = 3,
        |qp| qp.sq_wqe_count = 1 << 16,
        |qp| qp.rq_wqe_shift = 10,
        |qp| qp.uidx = 0xff_ffff,
        |qp| qp.reserved = 1,
        |qp| qp.flags = 1 << 2,
        |qp| qp.flags = qp_flag::BFREG_INDEX,
        |qp| qp.flags = qp_flag::BFREG_INDEX | qp_flag::UAR_PAGE_INDEX,
    ];
    assert_eq!(
        changes.map(|change| rig.qps(1, change).err()),
        [Some(Errno::EINVAL); 8]
    );
}

#[test]
fn cqe_version_0_takes_no_user_index() {
    let rig = Rig::open("sim:mlx5,cqe-version=0", 0);
    assert_eq!(rig.qps(1, |qp| qp.uidx = 0), Err(Errno::EINVAL));
    assert_eq!(rig.qps(1, |qp| qp.uidx = 0xff_ffff).map(drop), Ok(()));
}

#[test]
fn a_request_for_an_event_counts_once_for_each_sequence_number() {
    let memory = Pages::new(8).unwrap();
    let record = Bus::new(Account::with_limit(usize::MAX))
        .pin_record(memory.address(), 8)
        .unwrap();
    let mut arming = Arming::new(&record);
    let request = |arming: &mut Arming, word: u32, produced| {
        record.put(4, &Be32::new(word));
        arming.observe(&record, produced);
        arming
            .take()
            .map(|arm| (arm.solicited_only, arm.consumer_index))
    };
    assert_eq!(request(&mut arming, 0, 0), Some((false, 0)));
    arming.completed(false, 0, 1);
    assert_eq!(request(&mut arming, 1, 1), None);
    assert_eq!(request(&mut arming, 0x1100_0001, 1), Some((true, 1)));
    // An unsolicited CQE raises no event, so the request can still be widened.
    arming.completed(false, 1, 2);
    assert_eq!(request(&mut arming, 0x1000_0002, 2), Some((false, 2)));
}
