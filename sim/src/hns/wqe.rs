//! Decoding send WQEs.

use rdma_providers::hns::layout::{DSCP_SHIFT, opcode, rc, segment, ud, wqe};
use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use super::MAX_SEGMENTS;
use super::qp::Qp;
use super::receive::{parse_segment, read_segment};
use crate::frontend::{
    Address, Datagram, Mac, Operation, Payload, Remote, Segments, SendWork, Status, Transport,
};

pub(super) type Words = [u32; wqe::BYTES / size_of::<u32>()];

/// The MAC that the kernel gave out for each destination GID.
pub(super) type Neighbours = FxHashMap<[u8; 16], Mac>;

pub(super) fn decode(
    qp: &Qp,
    words: &Words,
    cookie: u64,
    neighbours: &Neighbours,
) -> Result<SendWork, Status> {
    let is_datagram = qp.init.transport == Transport::Ud;
    let operation = operation(words)?;
    let payload = if wqe::INLINE.get(words) == 0 {
        segments(qp, words, if is_datagram { 0 } else { rc::INNER_SEGMENTS })?
    } else if matches!(operation, Operation::Send { .. } | Operation::Write { .. }) {
        Payload::Inline(inline(qp, words, is_datagram)?)
    } else {
        return Err(Status::LocalQpOperation);
    };
    Ok(SendWork {
        cookie,
        operation,
        payload,
        datagram: is_datagram
            .then(|| destination(qp, words, neighbours))
            .transpose()?,
        signalled: qp.init.signal_all || wqe::SIGNALED.get(words) != 0,
        solicited: wqe::SOLICITED.get(words) != 0,
        fence: wqe::FENCE.get(words) | wqe::STRONG_ORDER.get(words) != 0,
    })
}

fn bytes_at<const N: usize>(words: &Words, offset: usize) -> [u8; N] {
    std::array::from_fn(|index| words.as_bytes()[offset + index])
}

fn operation(words: &Words) -> Result<Operation, Status> {
    let number_at = |offset| u64::from_le_bytes(bytes_at(words, offset));
    let immediate = Some(wqe::IMMEDIATE.get(words));
    let remote = Remote {
        address: number_at(rc::REMOTE_ADDRESS_OFFSET),
        key: rc::REMOTE_KEY.get(words),
    };
    let operand = number_at(rc::SWAP_OR_ADD_OFFSET);
    Ok(match wqe::OPCODE.get(words) {
        opcode::SEND => Operation::Send { immediate: None },
        opcode::SEND_WITH_IMMEDIATE => Operation::Send { immediate },
        opcode::WRITE => Operation::Write {
            remote,
            immediate: None,
        },
        opcode::WRITE_WITH_IMMEDIATE => Operation::Write { remote, immediate },
        opcode::READ => Operation::Read { remote },
        opcode::COMPARE_SWAP => Operation::CompareSwap {
            remote,
            compare: number_at(rc::COMPARE_OFFSET),
            swap: operand,
        },
        opcode::FETCH_ADD => Operation::FetchAdd {
            remote,
            add: operand,
        },
        _ => return Err(Status::LocalQpOperation),
    })
}

/// The offsets of a WQE's entries in the extension ring.
fn extended(qp: &Qp, words: &Words, count: u32) -> Result<impl Iterator<Item = usize>, Status> {
    let (ring, first) = (qp.extension, wqe::FIRST_EXTENDED.get(words));
    let share = ring.entries / qp.send_wqes.entries;
    if count > 0 && (count > share.min(MAX_SEGMENTS) || first >= ring.entries) {
        return Err(Status::LocalQpOperation);
    }
    Ok((first..first + count).map(move |entry| ring.slot(entry)))
}

fn segments(qp: &Qp, words: &Words, inner_room: usize) -> Result<Payload, Status> {
    let count = wqe::SEGMENTS.get(words);
    let inner_count = inner_room.min(count as usize);
    let inner = words[rc::PAYLOAD_OFFSET / size_of::<u32>()..]
        .chunks(segment::BYTES / size_of::<u32>())
        .take(inner_count)
        .map(parse_segment);
    let rest = extended(qp, words, count - inner_count as u32)?;
    let list: Segments = inner
        .chain(rest.map(|offset| read_segment(&qp.memory, offset)))
        .collect();
    let total: u64 = list.iter().map(|segment| u64::from(segment.length)).sum();
    // Both of the chip's drivers leave out empty segments.
    if total != u64::from(wqe::LENGTH.get(words)) || list.iter().any(|segment| segment.length == 0)
    {
        return Err(Status::LocalLength);
    }
    Ok(Payload::Segments(list))
}

fn inline(qp: &Qp, words: &Words, is_datagram: bool) -> Result<Vec<u8>, Status> {
    let mut length = wqe::LENGTH.get(words) as usize;
    let mut bytes: Vec<u8> = if wqe::INLINE_EXTENDED.get(words) != 0 {
        let entries = extended(qp, words, wqe::SEGMENTS.get(words))?;
        entries
            .flat_map(|offset| qp.memory.get::<[u8; segment::BYTES]>(offset))
            .collect()
    } else if is_datagram {
        // The upper half of the length holds data.
        length &= usize::from(u16::MAX);
        ud::INNER_INLINE
            .map(|offset| words.as_bytes()[offset])
            .into()
    } else {
        words.as_bytes()[rc::PAYLOAD_OFFSET..].into()
    };
    // Both of the chip's drivers keep inline data within one packet.
    if length > bytes.len().min(qp.path_mtu) {
        return Err(Status::LocalLength);
    }
    bytes.truncate(length);
    Ok(bytes)
}

fn destination(qp: &Qp, words: &Words, neighbours: &Neighbours) -> Result<Datagram, Status> {
    if ud::DOMAIN.get(words) != qp.init.pd {
        return Err(Status::LocalProtection);
    }
    let gid = bytes_at(words, ud::GID_OFFSET);
    // A card would send the frame, to nobody. Failing is easier to trace.
    if neighbours
        .get(&gid)
        .is_some_and(|mac| *mac != bytes_at(words, ud::MAC_OFFSET))
    {
        return Err(Status::LocalQpOperation);
    }
    // The same goes for a Q_Key that asks for the queue pair's own, which the chip leaves as it is.
    if ud::Q_KEY.get(words).cast_signed() < 0 {
        return Err(Status::LocalQpOperation);
    }
    let address = Address {
        gid,
        lid: 0,
        global: true,
        source_gid_index: ud::SOURCE_GID_INDEX.get(words) as u8,
        service_level: ud::SERVICE_LEVEL.get(words) as u8,
        traffic_class: (ud::TRAFFIC_CLASS.get(words) << DSCP_SHIFT) as u8,
        hop_limit: ud::HOP_LIMIT.get(words) as u8,
        flow_label: ud::FLOW_LABEL.get(words),
    };
    Ok(Datagram {
        address,
        qp: ud::QUEUE_PAIR.get(words),
        qkey: ud::Q_KEY.get(words),
    })
}
