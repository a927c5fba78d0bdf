//! `sim:hns`: HiSilicon's HIP08 and HIP09, and their kernel driver.

mod context;
mod cq;
mod qp;
mod receive;
mod registers;
mod send;
mod wqe;

use rdma_providers::hns::layout::{HIP08, HIP09, cqe, packet_type};
use rdma_sys::abi::{driver_id, hns};

use crate::Error;
use crate::frontend::{
    Call, Context, Errno, Family, FrontEnd, Limits, Link, Model, Options, Pinned, Quirks,
};

pub(crate) const FAMILY: Family = Family {
    name: "hns",
    variants: &[
        "sim:hns",
        "sim:hns,chip=hip08,inline-receive=wqe",
        "sim:hns,linux=6.1,direct-wqe=off",
        "sim:hns,direct-wqe=off,cq-record=off,srq-record=off,inline-receive=both",
    ],
    link: None,
    build,
};

const QP_TABLE_SIZE: u32 = 1 << 20;
const RESERVED_QPS: u32 = 8;
const MAX_WQES: u32 = 1 << 15;
const MAX_CQES: u32 = 1 << 22;
const MAX_SEGMENTS: u32 = 64;
const MAX_SRQS: u32 = 1 << 15;

const HIP08_MAX_ACK_TIMEOUT: u8 = 20;

/// The kernel to play. Those before 6.1 differ from it only in what they lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Linux {
    V5_4,
    V5_10,
    /// An old kernel that has been given new RDMA code, and not copy-on-fork.
    Backport,
    V6_1,
    V6_12,
    /// As 6.12, with another order of fields in the answer to `CREATE_AH`.
    OpenEuler,
}

/// What the chip and its firmware can do, and which kernel drives them.
#[derive(Clone, Copy, Debug)]
struct Chip {
    is_hip08: bool,
    linux: Linux,
    /// Or older.
    is_linux_6_1: bool,
    direct_wqe: bool,
    /// The kernel can size the extension ring for inline data. Older ones cannot.
    extended_inline: bool,
    /// The send queue reads on past the doorbell while owner bits are valid.
    owner_mode: bool,
    payloads_in_wqes: bool,
    payloads_in_cqes: bool,
    qp_record: bool,
    cq_record: bool,
    srq_record: bool,
    /// The port gives every DSCP this priority, which replaces the service level.
    dscp_priority: Option<u8>,
    /// What CQEs report in place of the true packet type.
    packet_type: Option<u32>,
}

fn build(options: &mut Options, link: Link) -> Result<Box<dyn FrontEnd>, Error> {
    let is_hip08 = options.choice("chip", &[("hip08", true), ("hip09", false)])?;
    let kernels = [
        ("6.12", Linux::V6_12),
        ("6.1", Linux::V6_1),
        ("5.10", Linux::V5_10),
        ("5.4", Linux::V5_4),
        ("backport", Linux::Backport),
        ("openeuler", Linux::OpenEuler),
    ];
    let linux = options.choice("linux", &kernels)?.unwrap_or(Linux::V6_12);
    let is_hip08 = is_hip08.unwrap_or(false);
    let is_linux_6_1 = !matches!(linux, Linux::V6_12 | Linux::OpenEuler);
    let is_newest = !is_hip08 && !is_linux_6_1;
    let places = [
        ("off", (false, false)),
        ("wqe", (true, false)),
        ("cqe", (false, true)),
        ("both", (true, true)),
    ];
    let (payloads_in_wqes, payloads_in_cqes) = options
        .choice("inline-receive", &places)?
        .unwrap_or((false, is_newest));
    let packet_types = [
        ("v1", packet_type::ROCE_V1),
        ("undefined", packet_type::UNDEFINED),
    ];
    let qp_record = options.flag("qp-record")?.unwrap_or(true);
    let chip = Chip {
        is_hip08,
        linux,
        is_linux_6_1,
        direct_wqe: options
            .flag("direct-wqe")?
            .unwrap_or(!is_hip08 && qp_record),
        extended_inline: options.flag("extended-inline")?.unwrap_or(true) && !is_hip08,
        owner_mode: options.flag("owner-mode")?.unwrap_or(false),
        payloads_in_wqes,
        payloads_in_cqes,
        qp_record,
        cq_record: options.flag("cq-record")?.unwrap_or(true),
        srq_record: options.flag("srq-record")?.unwrap_or(is_newest),
        dscp_priority: options.with("dscp-priority", "a priority from 0 to 7", |value| {
            value
                .parse()
                .ok()
                .filter(|level| context::check_service_level(*level).is_ok())
        })?,
        packet_type: options.choice("packet-type", &packet_types)?,
    };
    let impossible = [
        (
            link != Link::Ethernet,
            "link",
            "ib",
            "Ethernet, since hns speaks only RoCE",
        ),
        // Queue pairs share direct-WQE pages here, so only the record tells whose WQE it was.
        (
            (is_hip08 || !qp_record) && chip.direct_wqe,
            "direct-wqe",
            "on",
            "off on HIP08, and with qp-record=off",
        ),
        (
            !is_newest && payloads_in_cqes,
            "inline-receive",
            "cqe",
            "off or wqe on HIP08 and on Linux 6.1",
        ),
        (
            is_linux_6_1 && chip.srq_record,
            "srq-record",
            "on",
            "off on Linux 6.1",
        ),
        (
            is_linux_6_1 && chip.dscp_priority.is_some(),
            "linux",
            "6.1",
            "6.12 with dscp-priority",
        ),
    ];
    match impossible.into_iter().find(|(applies, ..)| *applies) {
        Some((_, name, value, expected)) => Err(Options::refuse(name, value, expected)),
        None => Ok(Box::new(chip)),
    }
}

impl Chip {
    fn max_inline(&self) -> u32 {
        if self.is_hip08 { 32 } else { 1024 }
    }

    /// The room in a receive WQE. HIP08's driver allows for the slot of the end marker.
    fn max_receive_slots(&self) -> u32 {
        (MAX_SEGMENTS + u32::from(self.is_hip08)).next_power_of_two()
    }
}

impl FrontEnd for Chip {
    fn model(&self) -> Model {
        const HUAWEI: u16 = 0x19e5;
        let (pci_device, hardware_version) = if self.is_hip08 {
            (0xa222, HIP08)
        } else {
            (0xa228, HIP09)
        };
        Model {
            driver_id: driver_id::HNS,
            abi_version: hns::ABI_VERSION,
            pci_vendor: HUAWEI,
            pci_device,
            hardware_version,
            firmware_version: 1 << 32,
            dma_buf: false,
            qp_numbers: RESERVED_QPS..QP_TABLE_SIZE,
            null_key: None,
            quirks: Quirks {
                survives_long_datagrams: true,
                max_ack_timeout: self.is_hip08.then_some(HIP08_MAX_ACK_TIMEOUT),
                lacks_gid_table: self.linux == Linux::V5_4,
                lacks_extended_create: matches!(self.linux, Linux::V5_4 | Linux::V5_10),
                lacks_copy_on_fork: self.linux == Linux::Backport,
                ..Quirks::default()
            },
            srd: None,
            limits: Limits {
                max_qp_wr: MAX_WQES,
                max_sge: MAX_SEGMENTS,
                max_sge_rd: MAX_SEGMENTS,
                max_cqe: MAX_CQES,
                max_srq: MAX_SRQS,
                max_srq_wr: MAX_WQES,
                max_srq_sge: MAX_SEGMENTS,
                max_qp_rd_atom: 128,
                max_qp_init_rd_atom: 128,
                max_message_size: 1 << 31,
                ..Limits::default()
            },
        }
    }

    fn open(&mut self, call: &mut Call<'_>) -> Result<Box<dyn Context>, Errno> {
        let asked = call.request::<hns::AllocUcontext>().config;
        let offered = [
            (self.extended_inline, hns::config::EXSGE_FLAGS),
            (
                self.payloads_in_wqes && !self.is_linux_6_1,
                hns::config::RQ_INLINE_FLAGS,
            ),
            (self.payloads_in_cqes, hns::config::CQE_INLINE_FLAGS),
        ];
        let config = asked & flags(offered);
        let granted = |feature| config & feature != 0;
        let extended_inline = granted(hns::config::EXSGE_FLAGS);
        call.respond(&hns::AllocUcontextResp {
            qp_tab_size: QP_TABLE_SIZE,
            srq_tab_size: MAX_SRQS,
            cqe_size: if self.is_hip08 {
                cqe::BYTES
            } else {
                cqe::WIDE_BYTES
            } as u32,
            config,
            max_inline_data: if extended_inline {
                self.max_inline()
            } else {
                0
            },
            ..Default::default()
        });
        let chip = Chip {
            // Linux 6.1 turns this on whether or not its user knows of it.
            payloads_in_wqes: granted(hns::config::RQ_INLINE_FLAGS)
                || self.is_linux_6_1 && self.payloads_in_wqes,
            payloads_in_cqes: granted(hns::config::CQE_INLINE_FLAGS),
            extended_inline,
            ..*self
        };
        Ok(Box::new(context::Hns::new(chip)))
    }
}

/// The sum of the flags that apply.
fn flags<T: std::iter::Sum, const N: usize>(choices: [(bool, T); N]) -> T {
    choices
        .into_iter()
        .filter_map(|(applies, flag)| applies.then_some(flag))
        .sum()
}

/// `EINVAL` unless the condition holds.
fn require(condition: bool) -> Result<(), Errno> {
    condition.then_some(()).ok_or(Errno::EINVAL)
}

/// Pins a doorbell record, if the queue is to have one.
fn pin_record(call: &Call<'_>, wanted: bool, address: u64) -> Result<Option<Pinned>, Errno> {
    wanted
        .then(|| call.pin_record(address, size_of::<u32>()))
        .transpose()
}
