//! Creating a queue pair. One allocation holds its send, extension and receive rings, in that order.

use std::sync::Arc;

use rdma_sys::abi::{self, hns};
use zerocopy::IntoBytes;

use super::context::{Context, agree};
use super::extension::Extension;
use super::layout::{HARDWARE_PAGE, MIN_ENTRIES, doorbell, rc, segment, ud, wqe};
use super::learnt::Learnt;
use super::recv::{RecvQueue, Shape, Wqes};
use super::ring::{Index, Place, Producer, Register, SEND_INDEX, area_bytes};
use super::send::{Parts, SendQueue};
use crate::Error;
use crate::dispatch::{AnyRecvRing, AnySendRing};
use crate::driver::{Capabilities, NewQueuePair, QueuePairSpec, Receives, Scatter, Transport};
use crate::memory::{pinning, ring_pages};

const ENTRY_BYTES: u32 = segment::BYTES as u32;

/// The sizes of the send side, which the kernel works out again from the command.
struct SendShape {
    entries: u32,
    extension_entries: u32,
    /// What the kernel is asked for.
    segments: u32,
    inline_asked: u32,
    /// What the rings have room for.
    inline_room: u32,
}

impl SendShape {
    fn new(spec: &QueuePairSpec<'_>, extended_inline: Option<u32>) -> Result<Self, Error> {
        let (inner_segments, inner_inline) = match spec.transport {
            Transport::Ud => (0, ud::INNER_INLINE.len() as u32),
            _ => (rc::INNER_SEGMENTS as u32, rc::INNER_INLINE as u32),
        };
        let limit = extended_inline.unwrap_or(rc::INNER_INLINE as u32);
        check_inline(spec.inline, limit)?;
        let entries = spec.send_depth.max(MIN_ENTRIES).next_power_of_two();
        let (mut segments, mut inline_asked) = (spec.send_segments, spec.inline);
        let share = if extended_inline.is_some() {
            inline_asked = round_up(spec.inline).min(limit);
            let for_inline = round_up(inline_asked) / ENTRY_BYTES;
            let for_inline = if for_inline > inner_segments {
                for_inline
            } else {
                0
            };
            round_up(segments.saturating_sub(inner_segments).max(for_inline))
        } else {
            // This kernel makes room only for segments, so inline data is asked for as those.
            if spec.inline > inner_inline {
                segments = segments.max(spec.inline.div_ceil(ENTRY_BYTES));
            }
            segments.saturating_sub(inner_segments)
        };
        let extension_entries = match round_up(entries * share) {
            0 => 0,
            needed => needed.max((HARDWARE_PAGE / segment::BYTES) as u32),
        };
        Ok(Self {
            entries,
            extension_entries,
            segments,
            inline_asked,
            inline_room: inner_inline.max(share * ENTRY_BYTES).min(limit),
        })
    }
}

/// The next power of two, except that 0 stays 0.
fn round_up(value: u32) -> u32 {
    if value == 0 {
        0
    } else {
        value.next_power_of_two()
    }
}

fn check_inline(asked: u32, limit: u32) -> Result<(), Error> {
    if asked > limit {
        return Err(Error::Limit {
            what: "inline data",
            asked: asked.into(),
            limit: limit.into(),
        });
    }
    Ok(())
}

pub(super) fn create(context: &Context, spec: &QueuePairSpec<'_>) -> Result<NewQueuePair, Error> {
    match spec.transport {
        Transport::Rc => {}
        Transport::Ud | Transport::Srd => context.require_datagrams()?,
        Transport::Uc => {
            return Err(Error::Unsupported(
                "hns devices have no UC transport (use RC)".to_owned(),
            ));
        }
    }
    let send = SendShape::new(spec, context.extended_inline)?;
    let recv = match spec.receives {
        Receives::Own(size) => Some(Shape::new(
            size.depth.max(MIN_ENTRIES),
            size.segments,
            context.is_hip08,
        )),
        Receives::Shared(_) => None,
    };
    let extension_offset = area_bytes(send.entries, wqe::BYTES);
    let recv_offset = extension_offset + area_bytes(send.extension_entries, segment::BYTES);
    let pages = ring_pages(recv_offset + recv.map_or(0, Shape::bytes))?;
    let record = context.records.take()?;

    let mut command = abi::ExCreateQp {
        max_send_wr: send.entries,
        max_send_sge: send.segments,
        max_inline_data: send.inline_asked,
        ..spec.command()
    };
    let mut request = hns::CreateQp {
        buf_addr: pages.address(),
        sdb_addr: record.address() + SEND_INDEX as u64,
        log_sq_bb_count: send.entries.ilog2() as u8,
        log_sq_stride: wqe::BYTES.ilog2() as u8,
        ..Default::default()
    };
    if let Some(shape) = recv {
        (command.max_recv_wr, command.max_recv_sge) = (shape.entries, shape.slots);
        request.db_addr = record.address();
    }
    let mut response = hns::CreateQpResp::default();
    // SAFETY: the object keeps the pages and the record.
    let (object, created) = unsafe {
        context
            .verbs
            .create_qp(&command, request.as_bytes(), response.as_mut_bytes())
    }
    .map_err(pinning(pages.len()))?;
    object.keep(pages.clone());
    object.keep(record.clone());
    if let Some(shape) = recv {
        agree("receives", shape.entries, created.max_recv_wr)?;
        agree("segments per receive", shape.slots, created.max_recv_sge)?;
    }
    // The kernel lowers this without complaint, and also raises it past the chip's limit.
    let inline = created.max_inline_data.min(send.inline_room);
    check_inline(spec.inline, inline)?;

    let has = |capability| response.cap_flags & capability != 0;
    let register = if has(hns::qp_cap::DIRECT_WQE) {
        Register::of_queue_pair(&context.verbs, response.dwqe_mmap_key)?
    } else {
        let own = context.register_unless(has(hns::qp_cap::SQ_RECORD_DB))?;
        own.unwrap_or_else(|| context.register.clone())
    };
    let recv = match recv {
        None => None,
        Some(shape) => {
            let register = context.register_unless(has(hns::qp_cap::RQ_RECORD_DB))?;
            Some(RecvQueue {
                wqes: Wqes::new(pages.clone(), recv_offset, shape),
                producer: Producer::new(record.clone(), register, doorbell::RECEIVE, created.qpn),
            })
        }
    };
    let learnt = Arc::new(Learnt::new(has(hns::qp_cap::SQ_RECORD_DB)));
    context
        .learnt()
        .insert(object.handle(), Arc::downgrade(&learnt));
    let queue = SendQueue::new(Parts {
        entries: send.entries,
        extension: Extension::new(
            Place::in_pages(&pages, extension_offset),
            send.extension_entries,
        ),
        pages,
        record: Index::of_sends(record),
        register,
        capabilities: response.cap_flags,
        number: created.qpn,
        domain: ud::DOMAIN.with(spec.domain.number),
        learnt,
    });

    // No queue pair can opt out of inline receives, and Linux 6.1 turns on those into the WQE
    // without being asked and without saying so.
    let is_rc = spec.transport == Transport::Rc;
    let scatters = is_rc && (recv.is_some() || context.payloads_in_cqes);
    Ok(NewQueuePair {
        object,
        number: created.qpn,
        queue: created.qpn,
        send: AnySendRing::Hns(queue),
        capabilities: Capabilities {
            inline,
            inline_within_mtu: true,
            immediates: true,
            fences: true,
            counter_mask: (send.entries - 1) as u16,
            can_post_nothing: is_rc,
            scatter: if scatters {
                Scatter::Receives
            } else {
                Scatter::Off
            },
            flushes_on_request: true,
        },
        unordered: None,
        inline_receives: (recv.as_ref().filter(|_| is_rc))
            .map(|recv| Box::new(recv.wqes.clone()) as _),
        recv: recv.map(AnyRecvRing::Hns),
    })
}
