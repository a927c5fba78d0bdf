//! What the connection manager reports.

use zerocopy::FromBytes;

use crate::Errno;
use crate::abi::cm::{ConnParam, EventResp};

/// The kernel's `enum rdma_cm_event_type`, which no exported header has.
pub mod code {
    pub const ADDR_RESOLVED: u32 = 0;
    pub const ADDR_ERROR: u32 = 1;
    pub const ROUTE_RESOLVED: u32 = 2;
    pub const ROUTE_ERROR: u32 = 3;
    pub const CONNECT_REQUEST: u32 = 4;
    pub const CONNECT_RESPONSE: u32 = 5;
    pub const CONNECT_ERROR: u32 = 6;
    pub const UNREACHABLE: u32 = 7;
    pub const REJECTED: u32 = 8;
    pub const ESTABLISHED: u32 = 9;
    pub const DISCONNECTED: u32 = 10;
    pub const DEVICE_REMOVAL: u32 = 11;
    pub const ADDR_CHANGE: u32 = 14;
    pub const TIMEWAIT_EXIT: u32 = 15;
}

/// Some of InfiniBand's reasons for a rejection.
pub mod reject_reason {
    pub const TIMEOUT: i32 = 4;
    pub const INVALID_SERVICE_ID: i32 = 8;
    pub const STALE_CONNECTION: i32 = 10;
    pub const INVALID_GID: i32 = 12;
    pub const INVALID_MTU: i32 = 26;
    /// The peer's program said no.
    pub const CONSUMER_DEFINED: i32 = 28;
}

/// What the peer sent in its request or its reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Greeting {
    /// Padded with zeros to the most that the message carries.
    pub data: Vec<u8>,
    /// How many READs and atomics the peer serves at once.
    pub reads_served: u8,
    /// How many it issues at once.
    pub reads_issued: u8,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The address or the route, whichever was asked for.
    Resolved,
    /// A step failed; `ETIMEDOUT` if for want of an answer.
    Failed(Errno),
    /// A client is at a listener. [`Id::adopt`](super::Id::adopt) must follow.
    Request {
        id: u32,
        greeting: Greeting,
    },
    /// The server has accepted.
    Response(Greeting),
    Rejected {
        reason: i32,
        data: Vec<u8>,
    },
    /// The client has confirmed. On iWARP a client gets this for a response.
    Established(Greeting),
    Disconnected,
    DeviceRemoved,
    /// A bond has changed its active link.
    AddressChanged,
    /// Such as the expiry of a closed connection's last packets.
    Other,
}

impl From<EventResp> for Event {
    fn from(event: EventResp) -> Self {
        let param = ConnParam::read_from_prefix(&event.param).map(|(param, _)| param);
        let param = param.unwrap_or_default();
        let data = param.private_data[..param.private_data_len.into()].to_vec();
        // The kernel has crossed the peer's two depths over, into what this end should use.
        let greeting = |data| Greeting {
            data,
            reads_served: param.initiator_depth,
            reads_issued: param.responder_resources,
        };
        match event.event {
            code::ADDR_RESOLVED | code::ROUTE_RESOLVED => Self::Resolved,
            code::ADDR_ERROR | code::ROUTE_ERROR | code::CONNECT_ERROR | code::UNREACHABLE => {
                Self::Failed(Errno(event.status.wrapping_neg()))
            }
            code::CONNECT_REQUEST => Self::Request {
                id: event.id,
                greeting: greeting(data),
            },
            code::CONNECT_RESPONSE => Self::Response(greeting(data)),
            code::REJECTED => Self::Rejected {
                reason: event.status,
                data,
            },
            code::ESTABLISHED => Self::Established(greeting(data)),
            code::DISCONNECTED => Self::Disconnected,
            code::DEVICE_REMOVAL => Self::DeviceRemoved,
            code::ADDR_CHANGE => Self::AddressChanged,
            _ => Self::Other,
        }
    }
}
