//! Creating a queue pair. Its two rings share one buffer.

use rdma_sys::abi::mlx4::CreateQp;
use zerocopy::IntoBytes;

use super::cursor::Cursor;
use super::geometry::{self, Shape};
use super::layout::UNIT;
use super::{Mlx4, RecvQueue, SendQueue, confirm};
use crate::Error;
use crate::connectx::record::RecordWord;
use crate::dispatch::{AnyRecvRing, AnySendRing};
use crate::driver::{Capabilities, NewQueuePair, QueuePairSpec, Receives, Scatter};
use crate::memory::{pinning, ring_pages};

pub fn create(driver: &Mlx4, spec: &QueuePairSpec<'_>) -> Result<NewQueuePair, Error> {
    let send = Shape::sends(
        spec.transport,
        spec.send_depth,
        spec.send_segments,
        spec.inline,
    )?;
    let (receive, record) = match spec.receives {
        Receives::Own(size) => (Shape::receives(size), Some(driver.records.take()?)),
        Receives::Shared(_) => (Shape::default(), None),
    };
    let pages = ring_pages(send.bytes() + receive.bytes())?;
    let request = CreateQp {
        buf_addr: pages.address(),
        db_addr: record.as_ref().map_or(0, |record| record.address()),
        log_sq_bb_count: send.slots.ilog2() as u8,
        log_sq_stride: send.stride.ilog2() as u8,
        ..Default::default()
    };
    let verbs = &driver.context.verbs;
    // SAFETY: the object keeps the pages and the record.
    let (object, created) =
        unsafe { verbs.create_qp(&spec.command(), request.as_bytes(), &mut []) }
            .map_err(pinning(pages.len()))?;
    object.keep(pages.clone());
    if let Some(record) = &record {
        object.keep(record.clone());
    }
    let segments = (receive.stride / UNIT) as u32;
    confirm("receive WQEs", created.max_recv_wr, receive.slots)?;
    confirm("segments in a receive WQE", created.max_recv_sge, segments)?;

    let (send_offset, receive_offset) = geometry::offsets(send, receive);
    let cursor = Cursor::new(&pages, send_offset, send);
    let doorbells = driver.context.doorbells.clone();
    let send_queue = SendQueue::new(cursor, doorbells, created.qpn, spec.transport);
    let recv = record.map(|record| {
        let cursor = Cursor::new(&pages, receive_offset, receive);
        AnyRecvRing::Mlx4(RecvQueue::new(cursor, RecordWord::new::<0>(&record)))
    });
    Ok(NewQueuePair {
        object,
        number: created.qpn,
        queue: created.qpn,
        send: AnySendRing::Mlx4(send_queue),
        capabilities: Capabilities {
            inline: geometry::inline_limit(spec.transport, send.stride),
            inline_within_mtu: false,
            immediates: true,
            fences: true,
            counter_mask: u16::MAX,
            can_post_nothing: true,
            scatter: Scatter::Off,
            flushes_on_request: false,
        },
        recv,
        inline_receives: None,
        unordered: None,
    })
}
