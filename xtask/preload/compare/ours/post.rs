//! Posting through the providers' rings.

use std::{ptr, slice};

use rdma_providers::driver::Transport;
use rdma_providers::with_ring;
use rdma_providers::work::{
    AddressVector, Destination, Operation, Payload, RecvRing, Remote, Segment, SendRing,
    SharedRing, Work,
};
use rdma_sys::abi::{send_flag, wr_opcode};

use super::Ours;
use crate::step::Request;

impl Ours {
    pub(super) fn send(&mut self, index: usize, batch: &[Request], signal_late: bool) {
        let qp = &mut self.qps[index];
        for (position, request) in batch.iter().enumerate() {
            let has = |flag| request.flags & flag != 0;
            let is_last = position + 1 == batch.len();
            let signals_late = is_last && signal_late && has(send_flag::SIGNALED);
            let vector = (qp.transport == Transport::Ud).then(|| &self.addresses[request.address]);
            let work = Work {
                operation: operation(request, vector),
                signaled: has(send_flag::SIGNALED) && !signals_late,
                solicited: has(send_flag::SOLICITED),
                fenced: has(send_flag::FENCE),
            };
            let inline = has(send_flag::INLINE).then(|| gather(&request.segments));
            let segments = Payload::Segments(&request.segments);
            let payload = inline.as_deref().map_or(segments, Payload::Inline);
            // SAFETY: a script keeps within the queue's limits and the session's memory.
            with_ring!(AnySendRing, &mut qp.queues.send, |ring| unsafe {
                qp.sends.push_back((ring.next_counter(), request.clone()));
                let written = ring.write(work, payload);
                let written = if signals_late {
                    ring.signal(written)
                } else {
                    written
                };
                if is_last {
                    ring.ring(written, batch.len() == 1).unwrap();
                } else {
                    ring.chain(written);
                }
            });
        }
        if qp.has_failed {
            self.flush(index);
        }
    }

    pub(super) fn receive(&mut self, index: usize, batch: &[Request]) {
        let qp = &mut self.qps[index];
        with_ring!(AnyRecvRing, qp.queues.recv.as_mut().unwrap(), |ring| {
            for request in batch {
                // SAFETY: a script keeps within the queue's limits and the session's memory.
                unsafe { ring.write(&request.segments) };
            }
            ring.ring();
        });
        qp.receives.extend(batch.iter().cloned());
        if qp.has_failed {
            self.flush(index);
        }
    }

    pub(super) fn receive_shared(&mut self, batch: &[Request]) {
        with_ring!(
            AnySharedRing,
            &mut self.srq.as_mut().unwrap().ring,
            |ring| {
                for request in batch {
                    // SAFETY: a script keeps within the queue's limits and the session's memory.
                    let index = unsafe { ring.write(&request.segments) };
                    let earlier = self.shared[index as usize].replace(request.clone());
                    assert!(earlier.is_none(), "index {index} is handed out twice");
                }
                ring.ring();
            }
        );
    }
}

fn operation<'a>(request: &Request, vector: Option<&'a AddressVector>) -> Operation<'a> {
    let has_immediate = [wr_opcode::SEND_WITH_IMM, wr_opcode::RDMA_WRITE_WITH_IMM];
    let immediate = has_immediate
        .contains(&request.opcode)
        .then_some(request.immediate);
    let at = Remote {
        address: request.remote_address,
        key: request.key,
    };
    if let Some(vector) = vector {
        let to = Destination {
            vector,
            queue_pair: request.queue_pair,
            q_key: request.key,
        };
        return Operation::Datagram { to, immediate };
    }
    match request.opcode {
        wr_opcode::SEND | wr_opcode::SEND_WITH_IMM => Operation::Send { immediate },
        wr_opcode::RDMA_READ => Operation::Read { from: at },
        wr_opcode::ATOMIC_CMP_AND_SWP => Operation::CompareSwap {
            at,
            expected: request.compare_or_add,
            new: request.swap,
        },
        wr_opcode::ATOMIC_FETCH_AND_ADD => Operation::FetchAdd {
            at,
            addend: request.compare_or_add,
        },
        _ => Operation::Write { to: at, immediate },
    }
}

fn gather(segments: &[Segment]) -> Vec<u8> {
    let bytes = |segment: &Segment| {
        let start = ptr::with_exposed_provenance::<u8>(segment.address as usize);
        // SAFETY: the segment is in the session's memory, and the NIC is paused.
        unsafe { slice::from_raw_parts(start, segment.length as usize) }
    };
    segments.iter().map(bytes).collect::<Vec<_>>().concat()
}
