//! Work requests and completions, in a form that no family owns.

use super::Address;

/// One of a queue pair's two queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Queue {
    Send,
    Receive,
}

/// A scatter/gather entry, not yet checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    pub address: u64,
    /// The real length: where a WQE's 0 means 2 GiB, pass 2 GiB. Empty segments are skipped.
    pub length: u32,
    pub key: u32,
}

/// A scatter/gather list, without the WQE's terminator.
pub(crate) type Segments = smallvec::SmallVec<[Segment; 2]>;

/// The local side of a send request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Payload {
    Segments(Segments),
    Inline(Vec<u8>),
}

/// The remote side of a one-sided request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Remote {
    pub address: u64,
    pub key: u32,
}

/// What a send request does.
///
/// Numbers are values, not bytes: an immediate is `u32::from_be_bytes` of what goes on the wire.
/// The core fails an operation that the queue pair's transport lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    /// Sends nothing, and completes in its turn.
    Nop,
    Send {
        immediate: Option<u32>,
    },
    Write {
        remote: Remote,
        immediate: Option<u32>,
    },
    Read {
        remote: Remote,
    },
    CompareSwap {
        remote: Remote,
        compare: u64,
        swap: u64,
    },
    FetchAdd {
        remote: Remote,
        add: u64,
    },
    /// A malformed WQE, which fails in its turn with this status.
    Invalid(Status),
}

/// The destination of a UD send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Datagram {
    pub address: Address,
    pub qp: u32,
    /// With bit 31 set, the queue pair's own Q_Key is sent.
    pub qkey: u32,
}

/// A send WQE.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SendWork {
    /// Comes back in the completion: the WQE's index, and whatever else its CQE needs.
    pub cookie: u64,
    pub operation: Operation,
    pub payload: Payload,
    /// Required on UD and SRD.
    pub datagram: Option<Datagram>,
    pub signalled: bool,
    pub solicited: bool,
    /// Waits for earlier READs and atomics.
    pub fence: bool,
}

impl SendWork {
    /// A WQE that cannot be carried out.
    pub fn invalid(cookie: u64, status: Status) -> Self {
        Self {
            cookie,
            operation: Operation::Invalid(status),
            payload: Payload::Segments(Segments::new()),
            datagram: None,
            signalled: true,
            solicited: false,
            fence: false,
        }
    }
}

/// A receive WQE.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ReceiveWork {
    /// Comes back in the completion: the WQE's index, and whatever else its CQE needs.
    pub cookie: u64,
    pub segments: Segments,
}

/// Why a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    LocalLength,
    /// Only on a device that [survives](super::Quirks::survives_long_datagrams) it.
    DatagramTooLong,
    LocalQpOperation,
    LocalProtection,
    Flushed,
    BadResponse,
    LocalAccess,
    RemoteInvalidRequest,
    RemoteAccess,
    RemoteOperation,
    RetryExceeded,
    RnrRetryExceeded,
    /// One of the codes of an EFA CQE.
    Efa(u8),
}

/// How a packet travelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PacketType {
    InfiniBand,
    RoceV1,
    RoceV2Ipv4,
    RoceV2Ipv6,
}

/// Who sent a message, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sender {
    pub qp: u32,
    pub gid: [u8; 16],
    /// 0 on RoCE.
    pub lid: u16,
    pub service_level: u8,
    /// Whether the packet had a global route header; on UD it is then in the buffer's prefix.
    pub global: bool,
    pub packet_type: PacketType,
}

/// What consumed a receive WQE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReceiveKind {
    Send,
    SendWithImmediate(u32),
    WriteWithImmediate(u32),
}

/// A message that arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Received {
    pub kind: ReceiveKind,
    /// On UD this includes the 40-byte prefix.
    pub length: u32,
    pub solicited: bool,
    pub sender: Sender,
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// A send request succeeded.
    Sent {
        operation: Operation,
        length: u32,
    },
    Received(Received),
    Failed(Status),
}

/// A CQE to write. Objects are named by their numbers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Completion<'a> {
    pub cq: u32,
    pub qp: u32,
    pub queue: Queue,
    /// The shared receive queue that the WQE came from.
    pub srq: Option<u32>,
    pub cookie: u64,
    pub outcome: Outcome,
    /// The payload, if the front end delivers it: see
    /// [`Context::inline_limit`](super::Context::inline_limit). An atomic's result is in host
    /// byte order, as it is in memory.
    pub inline: Option<&'a [u8]>,
}

/// The completion queue is full, and the CQE was not written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Overflow;

/// A request for one completion event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Arm {
    /// Only a solicited receive or a failure counts.
    pub solicited_only: bool,
    /// How many CQEs the driver had consumed, modulo 2^24. Any beyond these raise the event, even
    /// if they were written before the request was seen.
    pub consumer_index: u32,
}
