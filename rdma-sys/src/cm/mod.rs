//! The kernel's connection manager, for reliable connections between IP addresses.
//!
//! It exchanges the messages and finds the path. It never touches a user's queue pair: the caller
//! fetches [attributes](Id::attributes) and makes each transition itself.

mod address;
mod channel;
mod event;

use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU32, Ordering};

use self::channel::NodeFile;
pub use self::channel::{Channel, NODE};
pub use self::event::{Event, Greeting, code as event_code, reject_reason};
use crate::Errno;
use crate::abi::QpAttr;
use crate::abi::cm::{self, ConnParam, QueryRouteResp, command, option};

/// The private data in a request: 92 bytes, less the header that carries the IP addresses.
pub const REQUEST_DATA: usize = 56;
/// The private data in a reply.
pub const REPLY_DATA: usize = 196;
/// The private data in a rejection.
pub const REJECT_DATA: usize = 148;

/// The kernel drops the events of an id whose user tag is 0.
const TAG: u64 = 1;
/// Stands for the `net.rdma_ucm.max_backlog` setting.
const LONGEST_BACKLOG: u32 = 0;

/// A listener or one end of a connection, with a file that carries its events alone.
///
/// Dropping it tells the peer: a handshake is rejected, and a connection is disconnected.
#[derive(Debug)]
pub struct Id {
    channel: Box<dyn Channel>,
    id: AtomicU32,
}

/// What this end says of itself in a request or a reply.
#[derive(Clone, Copy, Debug)]
pub struct Offer<'a> {
    pub queue_pair: u32,
    pub has_shared_receives: bool,
    pub reads_served: u8,
    pub reads_issued: u8,
    /// For the peer's requests.
    pub retries: u8,
    /// For the peer's requests; 7 is for ever.
    pub rnr_retries: u8,
    pub data: &'a [u8],
}

impl Offer<'_> {
    fn encode(&self) -> Result<ConnParam, Errno> {
        let (private_data, private_data_len) = padded(self.data)?;
        Ok(ConnParam {
            qp_num: self.queue_pair,
            qkey: 0,
            private_data,
            private_data_len,
            srq: self.has_shared_receives.into(),
            responder_resources: self.reads_served,
            initiator_depth: self.reads_issued,
            flow_control: 1,
            retry_count: self.retries,
            rnr_retry_count: self.rnr_retries,
            valid: 1,
        })
    }
}

fn padded(data: &[u8]) -> Result<([u8; 256], u8), Errno> {
    let length = u8::try_from(data.len()).map_err(|_| Errno::EMSGSIZE)?;
    let mut bytes = [0; 256];
    bytes[..data.len()].copy_from_slice(data);
    Ok((bytes, length))
}

fn create(channel: &(dyn Channel + 'static)) -> Result<u32, Errno> {
    let cm::CreateIdResp { id } = channel.ask(command::CREATE_ID, |response| cm::CreateId {
        uid: TAG,
        response,
        ps: cm::port_space::TCP,
        ..Default::default()
    })?;
    Ok(id)
}

impl Id {
    /// An identifier of the kernel's.
    pub fn new() -> Result<Self, Errno> {
        Self::on(NodeFile::open()?)
    }

    pub fn on(channel: Box<dyn Channel>) -> Result<Self, Errno> {
        let id = create(&*channel)?.into();
        Ok(Self { channel, id })
    }

    /// Starts afresh on the same file. An id that has been rejected cannot connect again.
    pub fn renew(&self) -> Result<(), Errno> {
        let new = create(&*self.channel)?;
        self.discard(self.id.swap(new, Ordering::Relaxed));
        Ok(())
    }

    fn number(&self) -> u32 {
        self.id.load(Ordering::Relaxed)
    }

    /// Takes a local address, and with it a device unless it stands for every address.
    pub fn bind(&self, address: SocketAddr) -> Result<(), Errno> {
        let request = cm::BindIp {
            response: 0,
            addr: address.into(),
            id: self.number(),
        };
        self.channel.tell(command::BIND_IP, request)
    }

    pub fn listen(&self, address: SocketAddr) -> Result<(), Errno> {
        // As for TCP: a server can restart while connections of the last listener remain.
        self.set_option(option::ID_REUSEADDR, &mut 1_i32.to_ne_bytes())?;
        self.bind(address)?;
        let (id, backlog) = (self.number(), LONGEST_BACKLOG);
        self.channel
            .tell(command::LISTEN, cm::Listen { id, backlog })
    }

    /// Moves a [request](Event::Request)'s id from this listener's file to one of its own. If that
    /// fails, the id stays, to be adopted later or [discarded](Self::discard).
    pub fn adopt(&self, id: u32) -> Result<Self, Errno> {
        let fd = self.as_fd().as_raw_fd().cast_unsigned();
        let channel = self.channel.open_another()?;
        let _: cm::MigrateResp = channel.ask(command::MIGRATE_ID, |response| cm::MigrateId {
            response,
            id,
            fd,
        })?;
        Ok(Self {
            channel,
            id: id.into(),
        })
    }

    /// The name of the device that a [route](Self::route) gives by `index`. The GUID there will not
    /// do: virtual functions can all have 0.
    pub fn device_name(&self, index: u32) -> Result<String, Errno> {
        self.channel.device_name(index)
    }

    /// Starts to look for the device that leads to `peer`, and for the peer's link address.
    pub fn resolve_address(&self, peer: SocketAddr, timeout_ms: u32) -> Result<(), Errno> {
        let request = cm::ResolveIp {
            src_addr: Default::default(),
            dst_addr: peer.into(),
            id: self.number(),
            timeout_ms,
        };
        self.channel.tell(command::RESOLVE_IP, request)
    }

    /// Asks for a path of this traffic class, in both directions. It comes before the route.
    pub fn set_traffic_class(&self, traffic_class: u8) -> Result<(), Errno> {
        self.set_option(option::ID_TOS, &mut [traffic_class])
    }

    /// Starts to look for the path. On InfiniBand that asks the subnet manager.
    pub fn resolve_route(&self, timeout_ms: u32) -> Result<(), Errno> {
        let id = self.number();
        self.channel
            .tell(command::RESOLVE_ROUTE, cm::ResolveRoute { id, timeout_ms })
    }

    /// Its addresses, and its device and path if it has them yet.
    pub fn route(&self) -> Result<QueryRouteResp, Errno> {
        self.channel
            .ask(command::QUERY_ROUTE, |response| cm::Query {
                response,
                id: self.number(),
                option: 0,
            })
    }

    /// What a queue pair needs to move to `state`.
    pub fn attributes(&self, state: u8) -> Result<QpAttr, Errno> {
        self.channel
            .ask(command::INIT_QP_ATTR, |response| cm::InitQpAttr {
                response,
                id: self.number(),
                qp_state: state.into(),
            })
    }

    pub fn connect(&self, offer: &Offer<'_>) -> Result<(), Errno> {
        let request = cm::Connect {
            conn_param: offer.encode()?,
            id: self.number(),
            ..Default::default()
        };
        self.channel.tell(command::CONNECT, request)
    }

    pub fn accept(&self, offer: &Offer<'_>) -> Result<(), Errno> {
        self.answer(offer.encode()?)
    }

    /// The client's answer to a [response](Event::Response), once its queue pair is ready.
    pub fn confirm(&self) -> Result<(), Errno> {
        self.answer(ConnParam::default())
    }

    fn answer(&self, conn_param: ConnParam) -> Result<(), Errno> {
        let request = cm::Accept {
            uid: TAG,
            conn_param,
            id: self.number(),
            ..Default::default()
        };
        self.channel.tell(command::ACCEPT, request)
    }

    pub fn reject(&self, data: &[u8]) -> Result<(), Errno> {
        let (private_data, private_data_len) = padded(data)?;
        let request = cm::Reject {
            id: self.number(),
            private_data,
            private_data_len,
            ..Default::default()
        };
        self.channel.tell(command::REJECT, request)
    }

    /// Asks the peer to disconnect, or answers its request to.
    pub fn disconnect(&self) -> Result<(), Errno> {
        self.channel
            .tell(command::DISCONNECT, cm::Disconnect { id: self.number() })
    }

    /// The next event, if one is waiting.
    pub fn event(&self) -> Result<Option<Event>, Errno> {
        let asked = |response| cm::GetEvent { response };
        match self.channel.ask(command::GET_EVENT, asked) {
            Ok::<cm::EventResp, _>(event) => Ok(Some(event.into())),
            Err(Errno::EAGAIN) => Ok(None),
            Err(errno) => Err(errno),
        }
    }

    fn set_option(&self, optname: u32, value: &mut [u8]) -> Result<(), Errno> {
        let request = cm::SetOption {
            optval: value.as_ptr().expose_provenance() as u64,
            id: self.number(),
            level: option::ID,
            optname,
            optlen: value.len() as u32,
        };
        self.channel.tell_with(command::SET_OPTION, request, value)
    }

    /// Destroys an id that is on this one's file. A request is so rejected.
    pub fn discard(&self, id: u32) {
        // If this is refused, closing the file does the same.
        let _: Result<cm::DestroyIdResp, _> =
            self.channel
                .ask(command::DESTROY_ID, |response| cm::DestroyId {
                    response,
                    id,
                    reserved: 0,
                });
    }
}

/// A forked child shares the file, so closing it is not enough. The child's own drop is harmless,
/// because the kernel takes commands only under the credentials that opened the file.
impl Drop for Id {
    fn drop(&mut self) {
        self.discard(self.number());
    }
}

impl AsFd for Id {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
