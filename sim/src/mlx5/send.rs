//! Reading a send WQE.

use rdma_providers::mlx5::layout::{
    AtomicOperands, Control, DataSegment, INLINE_FLAG, INLINE_HEADER, NUMBER_MASK, RemoteAddress,
    UNIT, Vector, opcode, send_flag, vector,
};
use rdma_sys::endian::Be32;
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

use super::recv::segment;
use crate::frontend::{Address, Datagram, Link, Mac, Operation, Payload, Remote, SendWork};

/// The MAC that the driver has given out for each GID.
pub(super) type Neighbours = FxHashMap<[u8; 16], Mac>;

/// Any of the three bits that ask for some kind of fence.
const ANY_FENCE: u8 = 0xe0;

pub(super) fn queue_pair(control: &Control) -> u32 {
    let [high, middle, low] = control.queue_pair;
    u32::from_be_bytes([0, high, middle, low])
}

/// The unread part of a WQE.
struct Units<'a>(&'a [u8]);

impl Units<'_> {
    fn take<T: FromBytes>(&mut self) -> Option<T> {
        let (value, rest) = T::read_from_prefix(self.0).ok()?;
        self.0 = rest;
        Some(value)
    }

    fn remote(&mut self) -> Option<Remote> {
        let remote: RemoteAddress = self.take()?;
        (remote.reserved == 0).then_some(Remote {
            address: remote.address.get(),
            key: remote.key.get(),
        })
    }

    fn operation(&mut self, control: &Control) -> Option<Operation> {
        let immediate = matches!(
            control.opcode,
            opcode::SEND_IMMEDIATE | opcode::WRITE_IMMEDIATE
        )
        .then_some(control.immediate.get());
        Some(match control.opcode {
            opcode::NOP => Operation::Nop,
            opcode::SEND | opcode::SEND_IMMEDIATE => Operation::Send { immediate },
            opcode::WRITE | opcode::WRITE_IMMEDIATE => Operation::Write {
                remote: self.remote()?,
                immediate,
            },
            opcode::READ => Operation::Read {
                remote: self.remote()?,
            },
            opcode::COMPARE_SWAP => {
                let (remote, operands) = (self.remote()?, self.take::<AtomicOperands>()?);
                let (compare, swap) = (operands.compare.get(), operands.swap_or_add.get());
                Operation::CompareSwap {
                    remote,
                    compare,
                    swap,
                }
            }
            opcode::FETCH_ADD => Operation::FetchAdd {
                remote: self.remote()?,
                add: self.take::<AtomicOperands>()?.swap_or_add.get(),
            },
            _ => return None,
        })
    }

    /// Either inline data that fills the rest of the WQE, or segments.
    fn payload(mut self) -> Option<Payload> {
        if let Ok((length, data)) = Be32::read_from_prefix(self.0)
            && length.get() & INLINE_FLAG != 0
        {
            let length = (length.get() & !INLINE_FLAG) as usize;
            let fills = (INLINE_HEADER + length).next_multiple_of(UNIT) == self.0.len();
            return fills.then(|| Payload::Inline(data[..length].to_vec()));
        }
        std::iter::from_fn(|| self.take::<DataSegment>())
            .map(|data| (data.length.get() & INLINE_FLAG == 0).then(|| segment(data)))
            .collect::<Option<_>>()
            .map(Payload::Segments)
    }
}

/// `None` if the WQE is malformed. `datagrams` is the link of a UD queue pair.
pub(super) fn parse(
    wqe: &[u8],
    cookie: u64,
    datagrams: Option<Link>,
    neighbours: &Neighbours,
) -> Option<SendWork> {
    let mut units = Units(wqe);
    let control: Control = units.take()?;
    let mut operation = units.operation(&control)?;
    let mut datagram = None;
    if let (Some(link), Operation::Send { .. }) = (datagrams, operation) {
        let vector: Vector = units.take()?;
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
    let payload = units.payload()?;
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
        Link::Ethernet => (0, level >> 1, true),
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
