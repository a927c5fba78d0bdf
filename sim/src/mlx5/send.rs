//! Reading a send WQE.

use rdma_providers::mlx5::layout::{
    Control, DataSegment, INLINE_FLAG, INLINE_HEADER, NUMBER_MASK, UNIT, Vector, send_flag, vector,
};
use rdma_sys::endian::Be32;
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

use crate::connectx::{Reader, segment};
use crate::frontend::{Address, Datagram, Link, Mac, Operation, Payload, SendWork};

/// The MAC that the driver has given out for each GID.
pub(super) type Neighbours = FxHashMap<[u8; 16], Mac>;

/// Any of the three bits that ask for some kind of fence.
const ANY_FENCE: u8 = 0xe0;

pub(super) fn queue_pair(control: &Control) -> u32 {
    let [high, middle, low] = control.queue_pair;
    u32::from_be_bytes([0, high, middle, low])
}

/// Either inline data that fills the rest of the WQE, or segments.
fn payload(mut reader: Reader<'_>) -> Option<Payload> {
    let rest = &reader.wqe[reader.offset..];
    if let Ok((length, data)) = Be32::read_from_prefix(rest)
        && length.get() & INLINE_FLAG != 0
    {
        let length = (length.get() & !INLINE_FLAG) as usize;
        let fills = (INLINE_HEADER + length).next_multiple_of(UNIT) == rest.len();
        return fills.then(|| Payload::Inline(data[..length].to_vec()));
    }
    std::iter::from_fn(|| reader.take::<DataSegment>())
        .map(|data| (data.length.get() & INLINE_FLAG == 0).then(|| segment(data)))
        .collect::<Option<_>>()
        .map(Payload::Segments)
}

/// `None` if the WQE is malformed. `datagrams` is the link of a UD queue pair.
pub(super) fn parse(
    wqe: &[u8],
    cookie: u64,
    datagrams: Option<Link>,
    neighbours: &Neighbours,
) -> Option<SendWork> {
    let mut reader = Reader { wqe, offset: 0 };
    let control: Control = reader.take()?;
    let mut operation = reader.operation(control.opcode, control.immediate.get())?;
    let mut datagram = None;
    if let (Some(link), Operation::Send { .. }) = (datagrams, operation) {
        let vector: Vector = reader.take()?;
        datagram = Some(destination(&vector, link)?);
        let is_misaddressed = vector.mac == Mac::default()
            || neighbours
                .get(&vector.gid)
                .is_some_and(|mac| *mac != vector.mac);
        if link == Link::Ethernet && is_misaddressed {
            // The frame leaves, and no port takes it.
            operation = Operation::Nop;
        }
    }
    let payload = payload(reader)?;
    let may_be_inline = matches!(
        operation,
        Operation::Nop | Operation::Send { .. } | Operation::Write { .. }
    );
    let is_valid =
        control.modifier == 0 && (may_be_inline || matches!(payload, Payload::Segments(_)));
    is_valid.then_some(SendWork {
        cookie,
        operation,
        payload,
        datagram,
        signalled: control.flags & send_flag::SIGNALED != 0,
        solicited: control.flags & send_flag::SOLICITED != 0,
        fence: control.flags & ANY_FENCE != 0,
    })
}

fn destination(encoded: &Vector, link: Link) -> Option<Datagram> {
    let (route, level) = (encoded.route.get(), encoded.rate_and_level & 0xf);
    let (lid, service_level, global) = match link {
        Link::InfiniBand => (encoded.lid.get(), level, route & vector::GLOBAL != 0),
        _ => (0, level >> 1, true),
    };
    let address = Address {
        gid: encoded.gid,
        lid,
        global,
        source_gid_index: (route >> vector::SOURCE_INDEX_SHIFT) as u8,
        service_level,
        traffic_class: encoded.traffic_class,
        hop_limit: encoded.hop_limit,
        flow_label: route & vector::FLOW_LABEL_MASK,
    };
    (encoded.queue_pair.get() & vector::EXTENDED != 0).then_some(Datagram {
        address,
        qp: encoded.queue_pair.get() & NUMBER_MASK,
        qkey: encoded.q_key.get(),
    })
}
