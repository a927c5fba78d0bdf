//! The kernel driver's half of a queue pair: sizing its rings, and changing its state.

use rdma_providers::hns::layout::{HARDWARE_PAGE, MIN_ENTRIES, rc, segment, wqe};
use rdma_sys::abi::hns::{self, qp_cap};

use super::context::check_service_level;
use super::receive::{Area, Counters};
use super::registers::direct_key;
use super::{Chip, MAX_SEGMENTS, MAX_WQES, flags, pin_record, require};
use crate::frontend::{Call, Caps, Errno, Pinned, QpChange, QpInit, QpState, Transport};

pub(super) struct Qp {
    pub init: QpInit,
    pub memory: Pinned,
    pub send_wqes: Area,
    pub extension: Area,
    pub receive_wqes: Area,
    pub sends: Counters,
    pub receives: Counters,
    /// What the kernel last set. It does not notice an error that only a CQE reports.
    state: QpState,
    /// In bytes.
    pub path_mtu: usize,
    /// The last look at the send queue found a WQE.
    pub is_sending: bool,
    /// A CQE has reported an error since the last reset.
    pub has_reported_error: bool,
    /// The service level of the latest datagram.
    pub datagram_level: Option<u8>,
}

impl Qp {
    pub fn create(chip: &Chip, init: &QpInit, call: &mut Call<'_>) -> Result<(Self, Caps), Errno> {
        let is_supported = match init.transport {
            Transport::Rc => true,
            Transport::Ud => !chip.is_hip08,
            Transport::Uc | Transport::Srd => false,
        };
        if !is_supported || init.flags != 0 {
            return Err(Errno::EOPNOTSUPP);
        }
        let request: hns::CreateQp = call.request();
        let mut caps = init.caps;
        size_receives(chip, init.srq.is_none(), &mut caps)?;
        require(u32::from(request.log_sq_bb_count) <= MAX_WQES.ilog2())?;
        require(u32::from(request.log_sq_stride) == wqe::BYTES.ilog2())?;
        require(caps.max_send_sge <= MAX_SEGMENTS)?;
        let entries = 1 << request.log_sq_bb_count;
        let extension_entries = match extension_share(chip, init.transport, &mut caps) {
            0 => 0,
            share => (entries * share)
                .next_power_of_two()
                .max((HARDWARE_PAGE / segment::BYTES) as u32),
        };
        let send_wqes = Area::at(0, entries, wqe::BYTES);
        let extension = Area::at(send_wqes.end(), extension_entries, segment::BYTES);
        let receive_stride = caps.max_recv_sge as usize * segment::BYTES;
        let receive_wqes = Area::at(extension.end(), caps.max_recv_wr, receive_stride);
        let memory = call.pin(request.buf_addr, receive_wqes.end())?;

        let has_records = chip.qp_record && call.output_length() >= size_of::<u64>();
        let names_send_record =
            call.input().len() >= std::mem::offset_of!(hns::CreateQp, comp_mask);
        let has_send_record = has_records && caps.max_send_wr > 0 && names_send_record;
        let has_receive_record = has_records && caps.max_recv_wr > 0;
        let queue_pair = Self {
            init: *init,
            memory,
            send_wqes,
            extension,
            receive_wqes,
            sends: Counters::new(pin_record(call, has_send_record, request.sdb_addr)?),
            receives: Counters::new(pin_record(call, has_receive_record, request.db_addr)?),
            state: QpState::Reset,
            path_mtu: usize::MAX,
            is_sending: false,
            has_reported_error: false,
            datagram_level: None,
        };
        call.respond(&hns::CreateQpResp {
            cap_flags: flags([
                (has_send_record, qp_cap::SQ_RECORD_DB),
                (has_receive_record, qp_cap::RQ_RECORD_DB),
                (chip.owner_mode, qp_cap::OWNER_DB),
                (chip.direct_wqe, qp_cap::DIRECT_WQE),
            ]),
            dwqe_mmap_key: if chip.direct_wqe {
                direct_key(init.number)
            } else {
                0
            },
        });
        Ok((queue_pair, caps))
    }

    pub fn modify(
        &mut self,
        chip: &Chip,
        change: &QpChange,
        call: &mut Call<'_>,
    ) -> Result<(), Errno> {
        use QpState::{Error, Init, Reset, Rtr, Rts};
        require(matches!(
            (self.state, change.to),
            (_, Reset)
                | (Reset | Init, Init)
                | (Init, Rtr)
                | (Rtr | Rts, Rts)
                | (Init | Rtr | Rts | Error, Error)
        ))?;
        // A flush starts from the records, so without them the kernel refuses the error state.
        require(change.to != Error || self.sends.record.is_some())?;
        require(change.path_mtu.is_none_or(|mtu| mtu <= call.active_mtu))?;
        if let Some(address) = change.address {
            check_service_level(chip.dscp_priority.unwrap_or(address.service_level))?;
        }
        if let Some(code) = change.path_mtu {
            self.path_mtu = 128 << code;
        }
        self.state = change.to;
        match change.to {
            Error => self.start_flush(),
            Reset => {
                // The chip goes by send doorbells, for which the record stands in here.
                if let Some(record) = &self.sends.record {
                    record.put(0, &0_u32);
                }
                self.sends.reset();
                self.receives.reset();
                (self.is_sending, self.has_reported_error) = (false, false);
                self.datagram_level = None;
            }
            _ => {}
        }
        if let Some(priority) = chip.dscp_priority {
            call.respond(&hns::ModifyQpResp {
                tc_mode: hns::TC_MODE_DSCP,
                priority,
                ..Default::default()
            });
        }
        Ok(())
    }

    fn start_flush(&mut self) {
        self.state = QpState::Error;
        self.sends.start_flush();
        self.receives.start_flush();
    }

    /// Whether a queue pair that has failed is flushing.
    ///
    /// An error with no CQE comes as an interrupt, and then the kernel starts the flush.
    pub fn is_flushing(&mut self) -> bool {
        if self.state != QpState::Error && !self.has_reported_error && self.sends.record.is_some() {
            self.start_flush();
        }
        self.state == QpState::Error
    }
}

/// Checks and rounds the receive caps. With a shared receive queue they are ignored.
fn size_receives(chip: &Chip, is_own: bool, caps: &mut Caps) -> Result<(), Errno> {
    if !is_own || caps.max_recv_wr == 0 {
        (caps.max_recv_wr, caps.max_recv_sge) = (0, 0);
        return Ok(());
    }
    require(caps.max_recv_wr <= MAX_WQES && caps.max_recv_sge <= chip.max_receive_slots())?;
    caps.max_recv_wr = caps.max_recv_wr.max(MIN_ENTRIES).next_power_of_two();
    caps.max_recv_sge = caps.max_recv_sge.next_power_of_two();
    Ok(())
}

/// How many entries of the extension ring each WQE gets. Also sets the inline size to report.
fn extension_share(chip: &Chip, transport: Transport, caps: &mut Caps) -> u32 {
    const ENTRY: u32 = segment::BYTES as u32;
    if caps.max_inline_data > 0 {
        caps.max_inline_data = caps
            .max_inline_data
            .min(chip.max_inline())
            .next_power_of_two();
    }
    let (inner, for_segments) = match transport {
        Transport::Ud => (0, caps.max_send_sge.max(1)),
        _ => {
            let inner = rc::INNER_SEGMENTS as u32;
            (inner, caps.max_send_sge.saturating_sub(inner))
        }
    };
    if !chip.extended_inline {
        return for_segments;
    }
    let for_inline = Some(caps.max_inline_data / ENTRY).filter(|entries| *entries > inner);
    let share = match for_segments.max(for_inline.unwrap_or(0)) {
        0 => 0,
        needed => needed.next_power_of_two(),
    };
    caps.max_inline_data = caps.max_inline_data.max(share.max(inner) * ENTRY);
    share
}
