//! The kernel driver's checks, and the rings made through one opened file.

use rdma_providers::driver::RecvSize;
use rdma_providers::mlx4::geometry::{self, Shape};
use rdma_providers::mlx4::layout::{CHUNK, MAX_WQE_BYTES, UNIT, page, register};
use rdma_sys::abi::{cq_flag, mlx4};

use super::cq::CompletionRing;
use super::recv::{ReceiveRing, SharedRing};
use super::send::SendRing;
use super::{
    BLUEFLAME_BYTES, BlueFlame, MAX_CQES, MAX_RECEIVES, MAX_SEGMENTS, MAX_WQES, Mlx4, request,
    respond,
};
use crate::frontend::{
    AhInit, Arm, Call, Caps, Completion, Context, CqInit, DevicePage, Errno, NumberMap, Overflow,
    Pinned, QpChange, QpInit, QpState, ReceiveWork, Register, SendWork, SrqInit, page_size,
};

/// The only create flag that user space may give.
const BLOCK_MULTICAST_LOOPBACK: u32 = 1 << 1;
const RECORD_BYTES: usize = size_of::<u32>();

struct QueuePair {
    buffer: Pinned,
    send: SendRing,
    receive: Option<ReceiveRing>,
}

pub(super) struct Mlx4Context {
    device: Mlx4,
    /// The doorbell page and the BlueFlame page, once mapped.
    pages: [Option<DevicePage>; 2],
    /// Eight bytes each, which end with a queue pair's number and one more byte.
    registers: Vec<Register>,
    completion_queues: NumberMap<CompletionRing>,
    queue_pairs: NumberMap<QueuePair>,
    shared_queues: NumberMap<SharedRing>,
}

impl Mlx4Context {
    pub fn new(device: Mlx4) -> Self {
        Self {
            device,
            pages: [None, None],
            registers: Vec::new(),
            completion_queues: NumberMap::default(),
            queue_pairs: NumberMap::default(),
            shared_queues: NumberMap::default(),
        }
    }
}

fn require(condition: bool) -> Result<(), Errno> {
    condition.then_some(()).ok_or(Errno::EINVAL)
}

/// The device takes only a page number for a ring, and would use the bytes before one that does
/// not start a page.
fn pin_ring(call: &Call<'_>, address: u64, bytes: usize) -> Result<Pinned, Errno> {
    require(address.is_multiple_of(page_size() as u64))?;
    call.pin(address, bytes)
}

fn pin_record(call: &Call<'_>, address: u64, bytes: usize) -> Result<Pinned, Errno> {
    require(address.is_multiple_of(bytes as u64))?;
    call.pin_record(address, bytes)
}

/// The receive caps are checked even with a shared receive queue, and a depth is then refused.
fn receive_shape(init: &QpInit) -> Result<Shape, Errno> {
    let (depth, segments) = (init.caps.max_recv_wr, init.caps.max_recv_sge);
    require(depth <= MAX_RECEIVES && segments <= MAX_SEGMENTS)?;
    if init.srq.is_some() {
        require(depth == 0)?;
        return Ok(Shape::default());
    }
    require(depth > 0 && segments > 0)?;
    Ok(Shape::receives(RecvSize { depth, segments }))
}

/// The driver looks at none of the send caps.
fn send_shape(request: &mlx4::CreateQp) -> Result<Shape, Errno> {
    let strides = CHUNK.ilog2()..=MAX_WQE_BYTES.next_power_of_two().ilog2();
    require(u32::from(request.log_sq_bb_count) <= MAX_WQES.ilog2())?;
    require(strides.contains(&request.log_sq_stride.into()))?;
    Ok(Shape {
        slots: 1 << request.log_sq_bb_count,
        stride: 1 << request.log_sq_stride,
    })
}

impl Context for Mlx4Context {
    fn map(&mut self, offset: u64, length: usize) -> Result<DevicePage, Errno> {
        require(length == page_size() && offset.is_multiple_of(length as u64))?;
        let index = offset as usize / length;
        let watched = match (index, self.device.blueflame) {
            (page::DOORBELLS, _) => &[register::SEND - size_of::<u32>()][..],
            (page::BLUEFLAME, BlueFlame::On) => &[0, BLUEFLAME_BYTES / 2],
            (page::BLUEFLAME, BlueFlame::Unmappable) => return Err(Errno::EAGAIN),
            _ => return Err(Errno::EINVAL),
        };
        if let Some(page) = &self.pages[index] {
            return Ok(page.clone());
        }
        let page = DevicePage::new(length)?;
        let registers = watched.iter().map(|&offset| page.register(offset));
        self.registers.extend(registers);
        Ok(self.pages[index].insert(page).clone())
    }

    fn alloc_pd(&mut self, pd: u32, call: &mut Call<'_>) -> Result<(), Errno> {
        respond(call, &pd)
    }

    fn create_cq(&mut self, init: &CqInit, call: &mut Call<'_>) -> Result<u32, Errno> {
        require((1..=MAX_CQES).contains(&init.entries))?;
        require(init.flags & !cq_flag::TIMESTAMP_COMPLETION == 0)?;
        let request: mlx4::CreateCq = request(call)?;
        let shape = Shape::completions(init.entries, self.device.cqe_stride);
        let buffer = pin_ring(call, request.buf_addr, shape.bytes())?;
        let record = pin_record(call, request.db_addr, 2 * RECORD_BYTES)?;
        respond(call, &init.number)?;
        let ring = CompletionRing::new(buffer, shape, record);
        self.completion_queues.insert(init.number, ring);
        Ok(shape.slots - 1)
    }

    fn destroy_cq(&mut self, cq: u32) {
        self.completion_queues.remove(&cq);
    }

    fn create_qp(&mut self, init: &QpInit, call: &mut Call<'_>) -> Result<Caps, Errno> {
        let request: mlx4::CreateQp = request(call)?;
        // Inline receive is not modelled, so the device does not announce it.
        if init.flags & !BLOCK_MULTICAST_LOOPBACK != 0 || request.inl_recv_sz != 0 {
            return Err(Errno::EOPNOTSUPP);
        }
        let (receive, send) = (receive_shape(init)?, send_shape(&request)?);
        let (send_offset, receive_offset) = geometry::offsets(send, receive);
        let buffer = pin_ring(call, request.buf_addr, send.bytes() + receive.bytes())?;
        let record = match init.srq {
            Some(_) => None,
            None => Some(pin_record(call, request.db_addr, RECORD_BYTES)?),
        };
        let prefetches = request.sq_no_prefetch == 0;
        let queue_pair = QueuePair {
            buffer,
            send: SendRing::new(init, self.device.link, send_offset, send, prefetches),
            receive: record.map(|record| ReceiveRing::new(receive_offset, receive, record)),
        };
        self.queue_pairs.insert(init.number, queue_pair);
        Ok(Caps {
            max_recv_wr: receive.slots,
            max_recv_sge: (receive.stride / UNIT) as u32,
            ..init.caps
        })
    }

    /// The path MTU is not compared with the port's.
    fn modify_qp(&mut self, qp: u32, change: &QpChange, _: &mut Call<'_>) -> Result<(), Errno> {
        let queue_pair = self.queue_pairs.get_mut(&qp).ok_or(Errno::EINVAL)?;
        if change.to == QpState::Reset {
            queue_pair.send.reset();
            queue_pair.receive.iter_mut().for_each(ReceiveRing::reset);
        }
        Ok(())
    }

    fn destroy_qp(&mut self, qp: u32) {
        self.queue_pairs.remove(&qp);
    }

    fn create_srq(&mut self, init: &SrqInit, call: &mut Call<'_>) -> Result<(u32, u32), Errno> {
        let (depth, segments) = (init.max_wr, init.max_sge);
        require(depth < MAX_WQES && segments < MAX_SEGMENTS)?;
        let request: mlx4::CreateSrq = request(call)?;
        let shape = Shape::shared_receives(RecvSize { depth, segments });
        let buffer = pin_ring(call, request.buf_addr, shape.bytes())?;
        let record = pin_record(call, request.db_addr, RECORD_BYTES)?;
        respond(call, &init.number)?;
        let ring = SharedRing::new(buffer, shape, record);
        self.shared_queues.insert(init.number, ring);
        Ok((shape.slots - 1, segments))
    }

    fn destroy_srq(&mut self, srq: u32) {
        self.shared_queues.remove(&srq);
    }

    fn create_ah(&mut self, _: &AhInit, _: &mut Call<'_>) -> Result<(), Errno> {
        Err(Errno::EOPNOTSUPP)
    }

    fn doorbells(&mut self, rung: &mut Vec<u32>) -> bool {
        let before = rung.len();
        for register in &mut self.registers {
            if let Some(stored @ [.., a, b, c, _]) = register.changed() {
                rung.push(u32::from_be_bytes([0, a, b, c]));
                // A queue pair's doorbell is the same every time.
                register.clear_if(|now| now == stored);
            }
        }
        rung.len() > before
    }

    fn next_send(&mut self, qp: u32) -> Option<SendWork> {
        let QueuePair { buffer, send, .. } = self.queue_pairs.get_mut(&qp)?;
        send.next(buffer)
    }

    fn next_receive(&mut self, qp: u32) -> Option<ReceiveWork> {
        let queue_pair = self.queue_pairs.get_mut(&qp)?;
        queue_pair.receive.as_mut()?.next(&queue_pair.buffer)
    }

    fn next_shared_receive(&mut self, srq: u32) -> Option<ReceiveWork> {
        self.shared_queues.get_mut(&srq)?.next()
    }

    fn shared_receives_posted(&mut self, srq: u32) -> u32 {
        self.shared_queues.get(&srq).map_or(0, SharedRing::posted)
    }

    fn complete(&mut self, completion: &Completion<'_>) -> Result<(), Overflow> {
        let ring = self.completion_queues.get_mut(&completion.cq);
        ring.ok_or(Overflow)?.write(completion)
    }

    fn armed(&mut self, cq: u32) -> Option<Arm> {
        self.completion_queues.get_mut(&cq)?.armed()
    }
}
