//! What the device makes of WQEs.

use rdma_providers::mlx4::layout::{CHUNK, Control, opcode};
use rdma_providers::work::{Operation, Payload, Segment, Written};
use rdma_sys::abi::wc_status::{LOC_QP_OP_ERR, SUCCESS};

use crate::rig::Rig;

const TARGET: usize = 2048;

fn write(rig: &mut Rig, payload: Payload<'_>, tamper: impl FnOnce(&mut Written)) -> u8 {
    let (to, immediate) = (rig.remote(TARGET), None);
    rig.run(Operation::Write { to, immediate }, payload, tamper)
}

#[test]
fn inline_data_of_every_length_arrives_at_every_stride() {
    let mut random = fastrand::Rng::with_seed(1);
    for most in [28, 88, 208, 448, 912] {
        let mut rig = Rig::new(1, most);
        assert_eq!(rig.qp.capabilities.inline, most);
        // Shuffled and repeated, so that short WQEs follow long ones in the same slots.
        let mut lengths: Vec<_> = (1..=most).cycle().take(1000).collect();
        random.shuffle(&mut lengths);
        for length in lengths {
            let bytes: Vec<u8> = (0..length).map(|_| random.u8(..)).collect();
            assert_eq!(write(&mut rig, Payload::Inline(&bytes), |_| {}), SUCCESS);
            assert_eq!(rig.memory()[TARGET..][..bytes.len()], bytes);
        }
    }
}

#[test]
fn segment_lists_of_every_length_are_gathered_in_order() {
    let mut random = fastrand::Rng::with_seed(2);
    for most in [2, 6, 14, 30, 32] {
        let mut rig = Rig::new(most, 0);
        rig.memory().fill_with(|| random.u8(..));
        for _ in 0..300 {
            let offsets: Vec<_> = (0..random.u32(..=most))
                .map(|_| random.usize(..TARGET))
                .collect();
            let list: Vec<Segment> = offsets.iter().map(|&at| rig.segment(at, 1)).collect();
            assert_eq!(write(&mut rig, Payload::Segments(&list), |_| {}), SUCCESS);
            let expected: Vec<u8> = offsets.iter().map(|&at| rig.memory()[at]).collect();
            assert_eq!(rig.memory()[TARGET..][..expected.len()], expected);
        }
    }
}

#[test]
fn counters_wrap_at_sixteen_bits() {
    let mut rig = Rig::new(1, 8);
    for number in 0..=u32::from(u16::MAX) + 2 {
        let bytes = number.to_ne_bytes();
        assert_eq!(write(&mut rig, Payload::Inline(&bytes), |_| {}), SUCCESS);
    }
}

#[test]
fn a_chunk_that_was_fetched_early_without_a_stamp_fails_its_request() {
    const STRIDE: usize = 2 * CHUNK;
    let mut rig = Rig::new(1, 88);
    // SAFETY: this is the second chunk of the ring's second WQE.
    let unstamp = |written: &mut Written| unsafe { written.wqe.add(STRIDE + CHUNK).write(0) };
    assert_eq!(write(&mut rig, Payload::Inline(&[1]), unstamp), SUCCESS);
    assert_eq!(
        write(&mut rig, Payload::Inline(&[2; 88]), |_| {}),
        LOC_QP_OP_ERR
    );
}

#[test]
fn malformed_wqes_fail() {
    const INLINE_LENGTH: usize = 35;
    let size = std::mem::offset_of!(Control, fence_size);
    for (fault, offset, value) in [
        ("no size", size, 0),
        ("no remote address", size, 1),
        ("longer than its slot", size, 9),
        ("inline data across a chunk", INLINE_LENGTH, 29),
    ] {
        // SAFETY: the offsets are in the WQE's first chunk.
        let tamper = |written: &mut Written| unsafe { written.wqe.add(offset).write(value) };
        let status = write(&mut Rig::new(1, 88), Payload::Inline(&[1; 60]), tamper);
        assert_eq!(status, LOC_QP_OP_ERR, "{fault}");
    }
    for opcode in [0x07, opcode::READ] {
        let tamper = |written: &mut Written| written.words[0] = u32::from(opcode).to_be();
        let status = write(&mut Rig::new(1, 8), Payload::Inline(&[1]), tamper);
        assert_eq!(status, LOC_QP_OP_ERR, "opcode {opcode} with inline data");
    }
}

#[test]
fn a_read_takes_fewer_segments_than_a_write() {
    let mut rig = Rig::new(32, 0);
    let (from, list) = (rig.remote(TARGET), [rig.segment(0, 1); 31]);
    for (count, status) in [(30, SUCCESS), (31, LOC_QP_OP_ERR)] {
        let payload = Payload::Segments(&list[..count]);
        assert_eq!(rig.run(Operation::Read { from }, payload, |_| {}), status);
    }
}
