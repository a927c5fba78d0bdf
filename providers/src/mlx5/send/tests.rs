//! What reaches the doorbell register, which the software NIC reads only as a hint.

use super::*;
use crate::memory::{Records, ring_pages};
use crate::work::Segment;

const BLOCKS: usize = 8;
const HALF: usize = 256;

fn queue(doorbell: &Arc<Doorbell>) -> SendQueue {
    let record = RecordWord::new::<4>(&Records::default().take().unwrap());
    let pages = ring_pages(BLOCKS * BLOCK).unwrap();
    SendQueue::new(pages, 0, BLOCKS, 0x12_3456, record, doorbell.clone())
}

/// Posts a signalled SEND. Returns the register's half that was next, and what that then holds.
fn send(queue: &mut SendQueue, payload: Payload<'_>, alone: bool) -> (usize, [u8; HALF]) {
    let work = Work {
        operation: Operation::Send { immediate: None },
        signaled: true,
        solicited: false,
        fenced: false,
    };
    let half = queue.register.cast::<[u8; HALF]>();
    // SAFETY: the register is plain memory, no device reads the ring, and the WQE fits it.
    unsafe {
        half.write([0; HALF]);
        let written = queue.write(work, payload);
        queue.ring(written, alone).unwrap();
        (half.addr() % 4096, half.read())
    }
}

fn is_plain_doorbell(half: &[u8; HALF]) -> bool {
    half[..8] != [0; 8] && half[8..] == [0; HALF - 8]
}

#[test]
fn a_blueflame_copy_holds_the_whole_wqe_wherever_the_ring_wraps() {
    let data: Vec<u8> = (1..=236).collect();
    let mut queue = queue(&Doorbell::in_memory(2 * HALF, true));
    for start in (0..BLOCKS as u16).chain([u16::MAX - 1]) {
        for length in 1..=data.len() {
            queue.counter = start;
            let (_, half) = send(&mut queue, Payload::Inline(&data[..length]), true);
            let ([high, low], units) = (start.to_be_bytes(), (20 + length).div_ceil(16) as u8);
            let control = [
                0, high, low, 0x0a, 0x12, 0x34, 0x56, units, 0, 0, 0, 8, 0, 0, 0, 0,
            ];
            let expected = [&control[..], &[0x80, 0, 0, length as u8], &data[..length]].concat();
            assert_eq!(
                half[..expected.len()],
                expected,
                "{length} bytes at block {start}"
            );
            assert_eq!(
                queue.record.get(),
                start.wrapping_add(units.div_ceil(4).into()).into()
            );
        }
    }
}

#[test]
fn a_batch_or_a_wqe_above_half_a_register_rings_with_eight_bytes() {
    let mut queue = queue(&Doorbell::in_memory(2 * HALF, true));
    assert!(is_plain_doorbell(
        &send(&mut queue, Payload::Inline(&[1; 237]), true).1
    ));
    assert!(is_plain_doorbell(
        &send(&mut queue, Payload::Inline(&[1; 8]), false).1
    ));
    assert!(is_plain_doorbell(
        &send(&mut queue, Payload::Segments(&[]), true).1
    ));
}

#[test]
fn a_shared_register_or_one_without_write_combining_gets_no_copy() {
    for doorbell in [
        Doorbell::in_memory(2 * HALF, false),
        Doorbell::in_memory(0, true),
    ] {
        let mut queue = queue(&doorbell);
        for _ in 0..2 {
            let (offset, half) = send(&mut queue, Payload::Segments(&[Segment::default()]), true);
            assert!(offset == 0x800 && is_plain_doorbell(&half));
        }
    }
}

#[test]
fn halves_alternate_even_from_one_owner_to_the_next() {
    let doorbell = Doorbell::in_memory(2 * HALF, true);
    let offset = |queue: &mut SendQueue| send(queue, Payload::Inline(&[1]), true).0;
    let mut first = queue(&doorbell);
    assert_eq!([(); 3].map(|()| offset(&mut first)), [0x800, 0x900, 0x800]);
    drop(first);
    assert_eq!(offset(&mut queue(&doorbell)), 0x900);
}
